"""A published claim, what was measured, and the verdict that a stated rule gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

Verdict: TypeAlias = str
"""One of `OUTCOMES`, or `DEPENDS` and the choices that it turns on."""
OUTCOMES = REPRODUCED, PARTLY, NOT_REPRODUCED, NOT_TESTED = (
    "reproduced",
    "partly",
    "not reproduced",
    "not tested",
)
DEPENDS = "depends on"


@dataclass(frozen=True)
class Claim:
    """One row of a claims table. `verdict` follows from `measured` by `rule`."""

    claim: str
    published: str
    measured: str
    rule: str
    verdict: Verdict

    @property
    def outcome(self) -> str:
        """The verdict, without the choice that it may depend on."""
        return DEPENDS if self.verdict.startswith(DEPENDS) else self.verdict


def verdict(*, fully: bool, partly: bool, beats_control: bool | None = True) -> Verdict:
    """`beats_control` is None if the claim has a control that was not run."""
    if beats_control is None:
        return NOT_TESTED
    if not beats_control:
        return NOT_REPRODUCED
    return REPRODUCED if fully else PARTLY if partly else NOT_REPRODUCED


def across(choices: Mapping[str, Sequence[Verdict]]) -> Verdict:
    """One verdict, from those at each value of each choice that the source leaves open."""
    everywhere = [outcome for outcomes in choices.values() for outcome in outcomes]
    if not everywhere or NOT_TESTED in everywhere:
        return NOT_TESTED
    deciding = [choice for choice, outcomes in choices.items() if len(set(outcomes)) > 1]
    return f"{DEPENDS} {' and '.join(deciding)}" if deciding else everywhere[0]


def tally(claims: Sequence[Claim]) -> str:
    """The verdicts, counted in one sentence."""
    words = {PARTLY: "partly reproduced", DEPENDS: "turning on a choice left open"}
    outcomes = [claim.outcome for claim in claims]
    counts = [
        f"{outcomes.count(outcome)} {words.get(outcome, outcome)}"
        for outcome in (REPRODUCED, PARTLY, DEPENDS, NOT_REPRODUCED, NOT_TESTED)
        if outcome in outcomes
    ]
    return f"Of {len(claims)} claims: {', '.join(counts)}."


def hertz(rate: float) -> str:
    """A table's cell, which is empty where there is no rate."""
    return f"{rate:.0f}" if np.isfinite(rate) else ""


def spread(values: Sequence[float] | np.ndarray, form: str = ".2f") -> str:
    """The mean and, of several different values, their range: `0.25 (0.22 to 0.30)`."""
    mean, least, most = (format(f(values), form) for f in (np.mean, np.min, np.max))
    return mean if least == most else f"{mean} ({least} to {most})"
