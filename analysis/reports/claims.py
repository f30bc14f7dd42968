"""A published claim, what was measured, and the verdict that a stated rule gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

Verdict: TypeAlias = Literal["reproduced", "partly", "not reproduced", "not tested"]


@dataclass(frozen=True)
class Claim:
    """One row of a claims table. `verdict` follows from `measured` by `rule`."""

    claim: str
    published: str
    measured: str
    rule: str
    verdict: Verdict


def verdict(*, fully: bool, partly: bool) -> Verdict:
    return "reproduced" if fully else "partly" if partly else "not reproduced"


def spread(values: Sequence[float] | np.ndarray, form: str = ".2f") -> str:
    """The mean and, of several different values, their range: `0.25 (0.22 to 0.30)`."""
    mean, least, most = (format(f(values), form) for f in (np.mean, np.min, np.max))
    return mean if least == most else f"{mean} ({least} to {most})"
