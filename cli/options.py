"""Options that several commands share."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from ..models import FittedModel, Priors

PRIOR_FORMS = "laplace, gaussian, student-t:DF or generalized-gaussian:Q, then :SCALE if wanted"

AudioPaths = Annotated[list[Path], Argument(metavar="AUDIO...", help="Sound files or folders.")]
Folder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
Model = Annotated[
    str, Option(metavar="MODEL.nc", help="A model file, or paper, studio, calibrated or complete.")
]
Seed = Annotated[int, Option(min=0, help="Fixes every random choice.")]
Channel = Annotated[int | None, Option(help="The channel to read, from 0.  [default: their mix]")]
Level = Annotated[
    float | None,
    Option(help="The RMS that counts as 1, with full scale at 1.  [default: each file's own]"),
]
Tier = Annotated[str | None, Option(help="The phone tier of TextGrids.")]
Speakers = Annotated[
    str | None,
    Option(
        metavar="PATTERN|TABLE.csv",
        help="Who spoke: a regular expression on each path, or a table.  [default: by folder]",
    ),
]
HeldOut = Annotated[
    list[Path] | None, Option(help="Sound to check on.  [default: a tenth of the speakers]")
]
Method = Annotated[
    Literal["auto", "svi"],
    Option(help="auto: the tuned solvers where the priors allow. svi: AutoDelta alone."),
]
Init = Annotated[
    str,
    Option(
        help="The start of v: gist, raw-gist, shuffled-gist, random:SCALE, local-variance, zero."
    ),
]
Budget = Annotated[
    int | None,
    Option(min=0, help="Iterations of conjugate gradient on v.  [default: until converged]"),
]
PriorU = Annotated[str | None, Option(metavar="PRIOR", help=f"The prior on u: {PRIOR_FORMS}.")]
PriorV = Annotated[str | None, Option(metavar="PRIOR", help="The prior on v, such as student-t:3.")]
Noise = Annotated[str | None, Option(metavar="PRIOR", help="The noise, such as student-t:4:0.1.")]
Jobs = Annotated[int | None, Option(min=1, help="How many tasks run at once on this machine.")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run the tasks on a Dask cluster that sees the same files."),
]


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Keep the garbage collector off these modules. Scanning them takes a third of a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set, so that each default stands only in the Python API."""
    return {name: value for name, value in options.items() if value is not None}


def swap_priors(priors: "Priors", **texts: str | None) -> "Priors":
    """A swapped prior keeps the scale of the one that it replaces, unless its text gives one."""
    from ..models.families import parse_prior

    swapped = {
        site: parse_prior(text, getattr(getattr(priors, site), "scale", 1.0))
        for site, text in given(**texts).items()
    }
    return replace(priors, **swapped)


def open_model(name: str, **texts: str | None) -> "FittedModel":
    from ..models.loading import load_named

    model = load_named(name)
    if not given(**texts):
        return model
    return model.with_priors(**dict(swap_priors(model.priors, **texts).items()))


@contextmanager
def workers(jobs: int | None, scheduler: str | None) -> Iterator[None]:
    import joblib

    from ..sound import InputError

    if scheduler is None:
        # Threads share the corpus and the compiled code, and JAX releases the interpreter.
        with joblib.parallel_config("threading", n_jobs=jobs or min(joblib.cpu_count(), 4)):
            yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError('--scheduler needs Dask: pip install ".[cluster]"') from error
    with Client(scheduler), joblib.parallel_config("dask", n_jobs=-1):
        yield
