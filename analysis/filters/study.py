"""Learn the efficient code of each ensemble and mixture, under several seeds and balances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, get_args

import xarray as xr
from tqdm import tqdm

from ...inference.arguments import check_range
from ...inference.learning.ica_ensembles import Balance, check_weights
from ...inference.learning.ica_fitting import LinearSettings, fit_linear_corpus
from ...models.linear_fitted import LinearModel
from ...sound import Audio, InputError
from ...sound.memory import check_memory
from ..reports.claims import Claim, across
from .claims import ENVIRONMENTAL, MIXTURE, VOCAL, tuning_claims
from .costs import coding_costs, standard_bases
from .tuning import PowerLaw, Side, fit_power_law, measure_tuning, waveforms_of

DEFAULT_MIXTURE = {ENVIRONMENTAL: 2.0, VOCAL: 1.0}
SEGMENT_COPIES = 5
"""How many copies of its segments a fit holds at its peak, as measured."""


class Run(NamedTuple):
    balance: Balance
    seed: int


@dataclass(frozen=True)
class FilterStudy:
    """The codes of several ensembles.

    Attributes:
        recipes: The weights of the ensembles from which each code is learned, by its name.
        models: Each run's codes. The first run is the main one.
        costs: Each code's `coding_costs`, in the main run.
    """

    recipes: dict[str, dict[str, float]]
    models: dict[Run, dict[str, LinearModel]]
    costs: dict[str, xr.Dataset]

    @property
    def main_runs(self) -> list[Run]:
        """The seeds of the main balance."""
        runs = list(self.models)
        return [run for run in runs if run.balance == runs[0].balance]

    @cached_property
    def tunings(self) -> dict[tuple[Run, Side], dict[str, xr.Dataset]]:
        """Each code's `measure_tuning`, by run and by side."""
        return {
            (run, side): {
                name: measure_tuning(waveforms_of(model, side), model.rate)
                for name, model in models.items()
            }
            for run, models in self.models.items()
            for side in get_args(Side)
        }

    def laws(self, runs: Sequence[Run], side: Side = "filters") -> dict[str, list[PowerLaw]]:
        tunings = [self.tunings[run, side] for run in runs]
        return {name: [fit_power_law(tuning[name]) for tuning in tunings] for name in self.recipes}

    def claims(self, runs: Sequence[Run], side: Side = "filters") -> list[Claim]:
        """The lecture's claims on tuning. Ensembles take their roles in them by name."""
        by_role: dict[str, list[PowerLaw]] = {}
        for name, laws in self.laws(runs, side).items():
            parts = set(map(_role, self.recipes[name]))
            if parts == DEFAULT_MIXTURE.keys():
                by_role.setdefault(MIXTURE, laws)
            elif len(parts) == 1:
                by_role.setdefault(parts.pop(), laws)
        return tuning_claims(by_role)

    def overall_claims(self) -> list[Claim]:
        """Those of the main runs. The lecture leaves the balance open, so the others count too."""
        others = [self.claims([run]) for run in self.models if run not in self.main_runs]
        return [
            replace(row[0], verdict=across({"the balance": [claim.verdict for claim in row]}))
            for row in zip(self.claims(self.main_runs), *others, strict=True)
        ]


def study_filters(
    ensembles: Mapping[str, Audio],
    *,
    mixtures: Sequence[Mapping[str, float]] | None = None,
    seeds: int = 3,
    other_balances: bool = True,
    level: float | None = None,
    channel: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> FilterStudy:
    """Learn a code for each ensemble and each mixture.

    Args:
        ensembles: Sound by name. The claims look for "vocalizations", "environmental" and "speech".
        mixtures: Weights by ensemble. By default, environmental sounds and vocalizations at 2:1.
        seeds: How many times each code is learned under the main balance.
        other_balances: Whether each is also learned once under every other balance.
        level: As for `FrontEnd.segments`.
        channel: As for `FrontEnd.segments`.
        progress: Whether to show a progress bar.
        **settings: Any field of `LinearSettings`.
    """
    main = LinearSettings(**settings)
    check_range("seeds", seeds, 1)
    recipes = _recipes(list(ensembles), mixtures)
    window = main.front_end().window
    # Every code is kept, with its whitening and its tuning curves.
    numbers = SEGMENT_COPIES * main.n_segments * window + 3 * seeds * len(recipes) * window**2
    check_memory(
        f"{main.n_segments:,} segments of {window} samples with {seeds:,} seeds", 4 * numbers
    )
    runs = [Run(main.balance, main.seed + index) for index in range(seeds)]
    if other_balances:
        runs += [Run(other, main.seed) for other in get_args(Balance) if other != main.balance]
    recordings = {
        name: main.front_end().open(audio, level=level, channel=channel)
        for name, audio in ensembles.items()
    }
    study = FilterStudy(recipes, {run: {} for run in runs}, {})
    fits = [(run, name) for run in runs for name in recipes]
    for run, name in tqdm(fits, "codes", unit="fit", disable=not progress, delay=5):
        chosen = replace(main, balance=run.balance, seed=run.seed)
        corpus = chosen.draw([(recordings[part], w) for part, w in recipes[name].items()])
        model = study.models[run][name] = fit_linear_corpus(corpus, chosen)
        if run == runs[0]:
            bases = {"learned": model.basis} | standard_bases(corpus.train.waveform)
            study.costs[name] = coding_costs(bases, corpus)
    return study


def _role(name: str) -> str:
    return name.lower().replace("vocalisations", VOCAL)


def _recipes(
    names: list[str], mixtures: Sequence[Mapping[str, float]] | None
) -> dict[str, dict[str, float]]:
    if not names:
        raise InputError("no ensemble was given")
    if mixtures is None:
        named = {_role(name): name for name in names}
        complete = named.keys() >= DEFAULT_MIXTURE.keys()
        mixtures = [{named[role]: w for role, w in DEFAULT_MIXTURE.items()}] if complete else []
    recipes = {name: {name: 1.0} for name in names}
    for number, weights in enumerate(mixtures, 1):
        name = MIXTURE if len(mixtures) == 1 else f"{MIXTURE} {number}"
        if name in recipes:
            raise InputError(f"{name!r} is the name of a mixture; give the ensemble another")
        if unknown := [part for part in weights if part not in names]:
            raise InputError(f"{unknown[0]!r} is not an ensemble; mix from {', '.join(names)}")
        check_weights(list(weights.values()))
        recipes[name] = dict(weights)
    return recipes
