"""A model's joint density as one JAX pytree, which is all that inference knows of a model.

Here `v` is all the latents of the density layer, unconstrained and joined into one vector for each
segment. For the paper's layer that is its v.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, ArrayLike, Float
from numpyro import handlers
from numpyro.distributions.constraints import Constraint

from .distributions import Mixing
from .handlers import (
    HANDLER_LOCK,
    place_latents,
    segment_axis,
    segment_log_density,
    unconstrained,
    with_params,
)
from .hierarchical import layered_model, paper_layer
from .priors import SITES, Priors
from .serial_algebra import run_serially


@dataclass(frozen=True)
class Layer:
    """A user's density layer, with what tracing it has shown. Equal layers share compiled code.

    Attributes:
        function: The NumPyro function.
        sizes: Each latent's name and its length in v.
        digest: A hash of the traced computation, which changes with any global that it reads.
        constraints: Those of its `param` sites.
    """

    function: Callable[[int], ArrayLike]
    sizes: tuple[tuple[str, int], ...]
    digest: str = ""
    constraints: Mapping[str, Constraint] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


class Terms(NamedTuple):
    """One run of the model. Each array has a row for each segment.

    Attributes:
        values: The layer's latents and deterministic sites, by name.
        log_densities: Of each sample site, by name.
        log_jacobian: The volume change from v to the latents.
        scale: λ.
    """

    values: dict[str, Array]
    log_densities: dict[str, Array]
    log_jacobian: Array
    scale: Array

    def total(self, *, without: tuple[str, ...] = ()) -> Array:
        """The log density of the sites but those named. A mode of this is AutoDelta's."""
        kept = (term for name, term in self.log_densities.items() if name not in without)
        return sum(kept, jnp.zeros_like(self.log_jacobian))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Joint:
    """Its numbers are leaves, so other weights or values of a prior compile nothing anew.

    Attributes:
        A: The sparse components.
        params: The density layer's weights.
        prior_params: The priors' parameters, under names such as "v.df".
        families: The rest of the priors, from `Priors.split`.
        layer: The user's density layer, or None for the paper's.
        complete: Whether the code is complete.
        v_location: Where the paper's layer centres its prior.
    """

    A: Any
    params: dict[str, Any]
    prior_params: dict[str, Any]
    families: tuple = field(metadata={"static": True})
    layer: Layer | None = field(default=None, metadata={"static": True})
    complete: bool = field(default=False, metadata={"static": True})
    v_location: Any = None

    @classmethod
    def of(cls, A: ArrayLike, params: dict[str, Any], priors: Priors, **form: Any) -> Self:
        return cls(A, params, *priors.split(), **form)

    @property
    def priors(self) -> Priors:
        return Priors.join(self.prior_params, self.families)

    @property
    def columns(self) -> dict[str, slice]:
        """Where each latent lies in v."""
        sizes = dict(self.layer.sizes) if self.layer else {"v": self.params["B"].shape[1]}
        ends = accumulate(sizes.values())
        return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}

    @property
    def n_density(self) -> int:
        return max((columns.stop for columns in self.columns.values()), default=0)

    def is_centred(self, site: str, *families: str) -> bool:
        """Whether that prior is of one of these families, and lies about zero."""
        family = self.families[SITES.index(site)]
        return family in families and not np.any(self.prior_params[f"{site}.loc"])

    def located(self, v_location: ArrayLike) -> Self:
        return replace(self, v_location=v_location)

    def __call__(self, x: ArrayLike | None = None, n_segments: int = 1) -> None:
        """The NumPyro model."""
        options: dict[str, Any] = {"complete": self.complete, "n_segments": n_segments}
        layered_model(self.density(), self.A, x, priors=self.priors, **options)

    def density(self) -> Callable[[int], Array]:
        """The density layer, with its weights fixed."""
        if self.layer:
            return with_params(self.layer.function, self.params)
        location = 0.0 if self.v_location is None else self.v_location
        options = {"n_density": self.n_density, "prior": self.priors.v, "v_location": location}
        return with_params(partial(paper_layer, **options), self.params)

    def projection(self) -> Float[Array, "lag sparse"]:
        """x @ this is the u from which eq. 14 infers v: A⁻¹x for a complete code, or else Aᵀx."""
        return Mixing(self.A).unmixing.T if self.complete else jnp.asarray(self.A)

    def given(self, v: ArrayLike, u: ArrayLike = 1.0, x: ArrayLike = 0.0) -> Terms:
        """The overcomplete model at v, u and x. Compiled code drops the terms that go unused."""
        layer = self._run_layer(jnp.asarray(v))
        u = jnp.broadcast_to(u, layer.scale.shape)
        with _traced(handlers.substitute(data={"u": u})) as sites:
            x = jnp.broadcast_to(x, (len(u), len(self.A)))
            layered_model(lambda _: layer.scale, self.A, x, priors=self.priors)
        return layer._replace(
            log_densities=layer.log_densities | {n: segment_log_density(sites[n]) for n in "ux"},
            scale=sites["u"]["fn"].transforms[-1].scale,
        )

    def _run_layer(self, v: Array) -> Terms:
        """A layer always runs in float32.

        JAX confuses the two precisions of a constant that it has met in both, and a user's code may
        hold any.
        """
        single = jax.tree.map(lambda array: jnp.asarray(array, jnp.float32), (self, v))
        with jax.enable_x64(False):
            terms = run_serially(lambda joint, v: joint._layer_terms(v), *single)
        return jax.tree.map(lambda array: array.astype(v.dtype), terms)

    def _layer_terms(self, v: Array) -> Terms:
        """With the log λ that the layer returns in the place of the scale."""
        with _traced(placed := place_latents(v, self.columns)) as sites:  # noqa: SIM117 - in order
            with numpyro.plate("segment", len(v)):
                log_scale = self.density()(self.A.shape[1])
        return Terms(
            _layer_values(sites, len(v)),
            {name: segment_log_density(sites[name]) for name in self.columns},
            placed.log_jacobian,
            jnp.broadcast_to(log_scale, (len(v), self.A.shape[1])),
        )

    def scale(self, v: ArrayLike) -> Float[Array, "segment sparse"]:
        """λ."""
        return self.given(v).scale

    def log_prior(self, v: ArrayLike) -> Float[Array, " segment"]:
        """log p(v)."""
        terms = self.given(v)
        return terms.total(without=("u", "x")) + terms.log_jacobian

    def log_density(self, v: ArrayLike, u: ArrayLike) -> Float[Array, " segment"]:
        """log p(v, u). For a complete code that is log p(v, x) + log |det A|."""
        terms = self.given(v, u)
        return terms.total(without=("x",)) + terms.log_jacobian

    def linearise(self, v: Float[Array, " density"]) -> tuple[Array, Array]:
        """log λ at one v, and its Jacobian there. For the paper's layer that is B."""

        def log_scale(v: Array) -> Array:
            return jnp.log(self.scale(v[None])[0])

        return log_scale(v), jax.jacfwd(log_scale)(v)

    def draw(self, key: Array, count: int, v: ArrayLike | None = None) -> dict[str, Array]:
        """Every site by name, and v as "joined". Given a v, only the rest is drawn."""
        placed = () if v is None else (place_latents(jnp.asarray(v), self.columns),)
        with _traced(handlers.seed(rng_seed=key), *placed) as sites:
            self(n_segments=count)
        joined = jnp.hstack(
            [jnp.zeros((count, 0)), *(unconstrained(sites[n]) for n in self.columns)]
        )
        return (
            _layer_values(sites, count) | {n: sites[n]["value"] for n in "ux"} | {"joined": joined}
        )


@contextmanager
def _traced(*inner: Any) -> Iterator[dict[str, dict]]:
    """The sites of what runs inside, hidden from any model or guide around it."""
    # Validation would cost time in every gradient, and hide a NaN as a log density of −∞.
    with HANDLER_LOCK, numpyro.validation_enabled(False), ExitStack() as stack:
        stack.enter_context(handlers.block())
        sites = stack.enter_context(handlers.trace())
        for handler in inner:
            stack.enter_context(handler)
        yield sites


def _layer_values(sites: dict[str, dict], count: int) -> dict[str, Array]:
    """The sites that the layer names, less any deterministic one that all segments share."""
    return {
        name: jnp.moveaxis(site["value"], segment_axis(site), 0)
        for name, site in sites.items()
        if name not in ("u", "x")
        and site["type"] in ("sample", "deterministic")
        and jnp.shape(site["value"])[segment_axis(site) :][:1] == (count,)
    }
