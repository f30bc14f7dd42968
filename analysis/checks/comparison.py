"""Rank models by held-out marginal likelihood."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from ...inference import denoise, log_marginal_likelihood
from ...inference.arguments import check_range
from ...inference.coding.encoding import converged_v
from ...inference.floor import with_floor
from ...inference.posterior.evidence import TEMPERATURES
from ...models import FittedModel, LinearModel
from ...sound import Audio, InputError, Segments, Speakers
from ..measures.code_measures import sparseness, usage
from ..measures.components import density_components
from ..measures.uncertainty import clustered_standard_error
from .baselines import GaussianMixture

DENOISING_SNR_DB = 5.0
LEAST_CLUSTERS = 5
MAP_NOTE = (
    "Models learned by MAP are not calibrated, so this ranks how they were learned as much as "
    "their priors. For a fair comparison, fit each with marginal_steps (--marginal-steps)."
)


def compare(
    models: Mapping[str, FittedModel | LinearModel],
    audio: Audio | Segments,
    *,
    baselines: Mapping[str, FittedModel | GaussianMixture] | None = None,
    n_segments: int = 256,
    temperatures: int = TEMPERATURES,
    channel: int | None = None,
    speakers: Speakers | None = None,
    seed: int = 0,
    progress: bool = True,
) -> xr.Dataset:
    """Score models on the same raw segments of held-out audio, and put the best first.

    Args:
        models: Fitted models by name, with one rate and window. Their whitening may differ.
        audio: Held-out audio, or segments.
        baselines: From `fit_baselines`. By default only the Gaussian of the first model's
            whitening, which needs no training audio.
        n_segments: How many segments are drawn from the audio. The seed does not change which.
        temperatures: The length of annealing. More shrink the `annealing_error`.
        channel: As for `FittedModel.segments`.
        speakers: As for `FittedModel.segments`.
        seed: Fixes the annealing and the noise.
        progress: Whether to show progress bars.

    Returns:
        Along `model`: `bits` a sample over the Gaussian; the `lead` over the next model, with the
        `standard_error` of that paired difference, clustered by speaker or recording; the
        `annealing_error`; and a `verdict`, which is "unresolved" if the lead is within two standard
        errors or the two models' annealing errors. `denoising_db` is the gain in SNR from white
        noise at 5 dB. `sparseness` and `usage` are those of the MAP v.
    """
    if not models:
        raise InputError("no model was given to compare")
    fitted = {n: m.as_model() if isinstance(m, LinearModel) else m for n, m in models.items()}
    first = next(iter(fitted.values()))
    others = {"Gaussian": GaussianMixture.white(first.front_end.whitening), **(baselines or {})}
    if taken := sorted(set(models) & set(others)):
        raise InputError(f"the name {taken[0]!r} belongs to a baseline")
    everyone = {**fitted, **others}
    check_comparable(everyone)
    check_range("n_segments", n_segments, 2)
    if not isinstance(audio, Segments):
        audio = first.front_end.draw(
            first.front_end.open(audio, channel=channel, speakers=speakers), n_segments
        )
    segments = with_floor(first.segments(audio[~audio.silent]))
    check_range("the number of segments", len(segments), 2)

    noisy, noise_rms = with_white_noise(segments, DENOISING_SNR_DB, seed)
    bits_per_nat = 1 / (np.log(2) * len(first.A))
    bits, rows = {}, {}
    for name, model in everyone.items():
        row = {"annealing_error": 0.0, "sparseness": np.nan, "usage": np.nan}
        if isinstance(model, GaussianMixture):
            nats = model.log_likelihood(segments)
            clean = model.denoise(noisy, noise_rms) @ np.linalg.inv(model.whitening)
        else:
            scored = log_marginal_likelihood(
                model, segments, temperatures=temperatures, seed=seed, progress=progress
            )
            nats = scored.log_likelihood.values
            row |= {"annealing_error": bits_per_nat * float(scored.annealing_error.mean())}
            row |= _code_measures(model, segments)
            clean = denoise(model, noisy, noise_rms).x.values @ np.linalg.inv(
                model.front_end.whitening
            )
        row["denoising_db"] = snr_db(segments.waveform, clean) - snr_db(
            segments.waveform, noisy.waveform
        )
        bits[name], rows[name] = bits_per_nat * nats, row

    table = rank(bits, rows, clusters(segments))
    table["bits"] = table.bits - bits["Gaussian"].mean()
    by_map = any(not (m.complete or "marginal_likelihood" in m.history) for m in fitted.values())
    return table.assign_attrs(segments=len(segments), note=MAP_NOTE if by_map else "")


def check_comparable(models: Mapping[str, FittedModel | GaussianMixture]) -> None:
    shapes = {name: (len(m.A), m.rate) for name, m in models.items() if isinstance(m, FittedModel)}
    if len(set(shapes.values())) > 1:
        takes = "; ".join(
            f"{name} takes {n} samples at {rate} Hz" for name, (n, rate) in shapes.items()
        )
        raise InputError(f"the likelihoods would be of different things: {takes}")


def rank(bits: dict[str, np.ndarray], rows: dict[str, dict], groups: np.ndarray) -> xr.Dataset:
    names = sorted(bits, key=lambda name: -bits[name].mean())
    table = []
    for name, following in zip(names, [*names[1:], None], strict=True):
        row = {"bits": bits[name].mean(), "lead": np.nan, "standard_error": np.nan, "verdict": ""}
        if following is not None:
            lead = bits[name] - bits[following]
            error = float(clustered_standard_error(lead, groups))
            doubt = max(
                2 * error, rows[name]["annealing_error"] + rows[following]["annealing_error"]
            )
            verdict = "better than the next" if lead.mean() > doubt else "unresolved"
            row |= {"lead": lead.mean(), "standard_error": error, "verdict": verdict}
        table.append(row | rows[name])
    return xr.Dataset(
        {key: ("model", [row[key] for row in table]) for key in table[0]}, {"model": names}
    )


def clusters(segments: Segments) -> np.ndarray:
    """Speakers if there are enough, else recordings, else stretches of a recording."""
    for groups in (segments.speaker, segments.recording):
        if len(set(groups)) >= LEAST_CLUSTERS:
            return groups
    return np.arange(len(segments)) * 2 * LEAST_CLUSTERS // len(segments)


def with_white_noise(segments: Segments, snr: float, seed: int) -> tuple[Segments, float]:
    """Noisy copies at a gain of 1, and the noise's RMS. Their gist context stays clean."""
    rms = float(np.sqrt((segments.waveform**2).mean()) * 10 ** (-snr / 20))
    noise = rms * np.random.default_rng(seed).standard_normal(segments.waveform.shape, np.float32)
    return replace(segments, waveform=segments.waveform + noise, gain=np.ones(len(segments))), rms


def snr_db(clean: np.ndarray, estimate: np.ndarray) -> float:
    return float(10 * np.log10((clean**2).sum() / ((estimate - clean) ** 2).sum()))


def _code_measures(model: FittedModel, segments: Segments) -> dict[str, float]:
    if not model.n_density or model.priors.modeless:
        return {}
    v = converged_v(model, segments)
    return {"sparseness": sparseness(v), "usage": float(usage(v, density_components(model)).mean())}
