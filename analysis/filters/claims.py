"""The lecture's claims, and the rules that judge them.

Q10dB grows as frequency to the power 1 in a Fourier code, whose bandwidths are all alike, and to
the power 0 in a wavelet code. The rules divide that range into quarters.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from ..reports.claims import NOT_TESTED, Claim, spread, verdict
from .tuning import CAT_NERVE, PowerLaw

VOCAL, ENVIRONMENTAL, SPEECH, MIXTURE = ROLES = (
    "vocalizations",
    "environmental",
    "speech",
    "mixture",
)
MIDDLE_HZ = 2000.0
NERVE_BAND_HZ = np.geomspace(500, 7000, 50)

Laws = Mapping[str, Sequence[PowerLaw]]
"""For each role, one power law for each seed."""


def distance_to_nerve(law: PowerLaw) -> float:
    """The RMS of log₂(Q10dB / the nerve's), from 0.5 to 7 kHz."""
    return float(
        np.sqrt(np.mean(np.log2(law.at(NERVE_BAND_HZ) / CAT_NERVE.at(NERVE_BAND_HZ)) ** 2))
    )


def tuning_claims(laws: Laws) -> list[Claim]:
    """Verdicts on the means over seeds. A claim whose ensembles are missing is not tested."""
    laws = {role: runs for role, runs in laws.items() if np.isfinite(runs).all()}
    return [
        _extreme(laws, VOCAL, "Vocalizations give a Fourier-like code", 1),
        _extreme(laws, ENVIRONMENTAL, "Environmental sounds give a wavelet-like code", 0),
        _between(laws, SPEECH, "Speech gives a code between those two"),
        _between(laws, MIXTURE, "A mixture of the two gives a code between them"),
        _nearest(laws),
    ]


def cost_claim(costs: Mapping[str, xr.Dataset]) -> Claim:
    """`costs` holds each ensemble's `coding_costs`, with the learned basis first."""
    margins = {name: float(cost["excess"][1:].min()) for name, cost in costs.items()}
    resolved = all((cost["excess"] > 2 * cost["error"])[1:].all() for cost in costs.values())
    return Claim(
        "The learned basis is the most efficient",
        "by construction; no figure",
        "bits a sample saved: " + ", ".join(f"{name} {m:.3f}" for name, m in margins.items()),
        "It beats every standard basis on held-out sound by two standard errors, in all ensembles. "
        "Partly: by less.",
        verdict(fully=resolved, partly=True, beats_control=min(margins.values()) > 0),
    )


def _extreme(laws: Laws, role: str, claim: str, ideal: int) -> Claim:
    published = f"qualitative; the ideal exponent is {ideal}"
    rule = f"The exponent is within 0.25 of {ideal}. Partly: within 0.5."
    if role not in laws:
        return _untested(claim, published, rule, [role])
    slopes = [law.slope for law in laws[role]]
    miss = abs(float(np.mean(slopes)) - ideal)
    outcome = verdict(fully=miss < 0.25, partly=miss < 0.5)
    return Claim(claim, published, f"exponent {spread(slopes)}", rule, outcome)


def _between(laws: Laws, role: str, claim: str) -> Claim:
    rule = (
        "The exponent and Q10dB at 2 kHz both lie above those of environmental sounds and below "
        "those of vocalizations. Partly: one does."
    )
    order = [ENVIRONMENTAL, role, VOCAL]
    if not laws.keys() >= set(order):
        return _untested(claim, "qualitative", rule, order)
    values = [np.array([(law.slope, law.at(MIDDLE_HZ)) for law in laws[name]]) for name in order]
    low, middle, high = (runs.mean(axis=0) for runs in values)
    inside = (low < middle) & (middle < high)
    measured = (
        f"exponent {spread(values[1][:, 0])} against {low[0]:.2f} and {high[0]:.2f}; "
        f"Q10dB {spread(values[1][:, 1], '.1f')} against {low[1]:.1f} and {high[1]:.1f}"
    )
    outcome = verdict(fully=inside.all(), partly=inside.any())
    return Claim(claim, "qualitative", measured, rule, outcome)


def _nearest(laws: Laws) -> Claim:
    claim = "Speech and the mixture come closest to the auditory nerve"
    published = (
        f"cat nerve: exponent {CAT_NERVE.slope:.2f}, Q10dB {CAT_NERVE.at(MIDDLE_HZ):.1f} at 2 kHz"
    )
    rule = (
        "They are the two nearest, by the RMS of log₂(Q10dB / the nerve's) from 0.5 to 7 kHz. "
        "Partly: one of them is the nearest."
    )
    if not laws.keys() >= set(ROLES):
        return _untested(claim, published, rule, ROLES)
    distances = {role: [distance_to_nerve(law) for law in laws[role]] for role in ROLES}
    order = sorted(ROLES, key=lambda role: float(np.mean(distances[role])))
    measured = ", ".join(f"{role} {spread(distances[role])}" for role in order)
    outcome = verdict(fully={*order[:2]} == {SPEECH, MIXTURE}, partly=order[0] in (SPEECH, MIXTURE))
    return Claim(claim, published, measured, rule, outcome)


def _untested(claim: str, published: str, rule: str, needed: Sequence[str]) -> Claim:
    return Claim(claim, published, f"needs a power law for {', '.join(needed)}", rule, NOT_TESTED)
