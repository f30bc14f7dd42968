"""Score models by held-out marginal likelihood."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from ...inference import denoise, log_marginal_likelihood
from ...inference.alignment import labelled
from ...inference.arguments import check_range
from ...inference.coding.encoding import converged_v
from ...inference.floor import with_floor
from ...inference.learning.by_marginal_likelihood import kept_start
from ...inference.posterior.diagnostics import MOST_PARETO_K
from ...inference.posterior.evidence import MOST_TEMPERATURES, TEMPERATURES
from ...inference.runtime.threads import side_by_side
from ...models import FittedModel, LinearModel
from ...sound import Audio, InputError, Segments, Speakers
from ...sound.segments import thinned
from ..measures.code_measures import sparseness, usage
from ..measures.components import density_components
from .baselines import Density, GaussianMixture
from .comparison_report import Comparison
from .ranking import clusters, rank

Model: TypeAlias = FittedModel | LinearModel
Scored: TypeAlias = FittedModel | Density

SEGMENTS = {True: 2000, False: 256}
"""By whether every model is complete, and so a hundred times cheaper to score."""
MEASURED_SEGMENTS = 256
"""Those on which denoising and the MAP code are measured."""
DENOISING_SNR_DB = 5.0
MAP_NOTE = (
    "Models learned by MAP are not calibrated, so this ranks how they were learned as much as "
    "their priors. For a fair comparison, fit each with marginal_steps (--marginal-steps)."
)
START_NOTE = (
    "These fits kept their starting weights: {}. Those weights suit the model that they were "
    "learned under, so a variant may do better than it shows here. Learn from more speakers."
)


def compare(
    models: Mapping[str, Model | Sequence[Model]],
    audio: Audio | Segments,
    *,
    baselines: Mapping[str, Scored] | None = None,
    n_segments: int | None = None,
    temperatures: int = TEMPERATURES,
    denoising: bool | None = None,
    channel: int | None = None,
    speakers: Speakers | None = None,
    seed: int = 0,
    progress: bool = True,
) -> xr.Dataset:
    """Score models on the same raw segments of held-out audio, and put the best first.

    The segments get the floor of noise that learning gives them, 60 dB under their recording.

    Args:
        models: Fitted models by name, with one rate and window. Their whitening may differ. A list
            of fits, one for each seed, counts as one model.
        audio: Held-out audio, or segments.
        baselines: From `fit_baselines`, or anything with a `log_likelihood(segments)` in nats. By
            default only the stationary Gaussian that has the spectrum of these segments.
        n_segments: How many segments are drawn from the audio: by default 2,000, or 256 if any
            model is overcomplete. The seed does not change which.
        temperatures: As for `log_marginal_likelihood`. More shrink the `annealing_error`.
        denoising: Whether to measure it. By default only if a model is overcomplete, since it
            would double the time for complete ones.
        channel: As for `FittedModel.segments`.
        speakers: As for `FittedModel.segments`.
        seed: Fixes the annealing, and the noise for denoising.
        progress: Whether to show progress bars.

    Returns:
        Along `model`: `bits` a sample over the Gaussian; the `lead` over the next model, with its
        `standard_error` and `verdict`; the `annealing_error`, by which `bits` may fall short; its
        `monte_carlo_error`; the `doubtful` share of segments, whose Pareto k is over 0.7; and the
        number of `fits`, with their `spread` and `digest`. `denoising_db` is the gain in SNR from
        white noise at 5 dB. `sparseness` and `usage` are those of the MAP v.
        Along `model` and `other`: each pair's `difference`, its `difference_error` over speakers
        and fits, and whether it is `resolved`, at 5% for all the pairs together.
        Along `model` and `segment`: `segment_bits`, with each one's `speaker`, `recording`, `time`
        and `phone`. `table.drop_dims(["other", "segment"]).to_dataframe()` has a row a model,
        and `print(table)` shows those. The attribute `note` says if the ranking may be unfair.
    """
    fitted = check_comparable(models, baselines)
    check_range("temperatures", temperatures, 2, MOST_TEMPERATURES)
    everyone = [model for fits in fitted.values() for model in fits]
    cheap = all(model.complete for model in everyone)
    denoising = not cheap if denoising is None else denoising
    if not isinstance(audio, Segments):
        count = SEGMENTS[cheap] if n_segments is None else n_segments
        check_range("n_segments", count, 2)
        front_end = max((m.front_end for m in everyone), key=lambda end: end.context_frames)
        recordings = front_end.open(audio, channel=channel, speakers=speakers)
        audio = front_end.draw(recordings, count, labels=True)
    audio = audio[~audio.silent]
    segments = with_floor(audio)
    check_range("the number of segments", len(segments), 2)
    for model in everyone:
        model.segments(segments[:1])

    others = {"Gaussian": GaussianMixture.stationary(segments), **(baselines or {})}
    entries: dict[str, Sequence[Scored]] = {**fitted, **{n: [m] for n, m in others.items()}}
    options = {"temperatures": temperatures, "seed": seed, "progress": progress}
    # Models compile side by side, which for a complete code is most of the work.
    scores = side_by_side(
        lambda fits: [_score(m, segments, denoising, options) for m in fits], entries.values()
    )
    bits, rows = {}, {}
    for name, results in zip(entries, scores, strict=True):
        bits[name] = np.array([own for own, _ in results])
        rows[name] = {key: np.mean([row[key] for _, row in results]) for key in results[0][1]}
    table = rank(
        {name: own - bits["Gaussian"] for name, own in bits.items()}, rows, clusters(segments)
    )
    digests = [" ".join(m.digest for m in fitted.get(name, [])) for name in table.model.values]
    table = labelled(table.assign_coords(digest=("model", digests)), audio)
    attrs = {"segments": len(segments), "note": _note(fitted)}
    return Comparison(table.data_vars, table.coords, attrs)


def check_comparable(
    models: Mapping[str, Model | Sequence[Model]], baselines: Mapping[str, Scored] | None = None
) -> dict[str, list[FittedModel]]:
    """Each model's fits, if all are densities of the same segments."""
    listed = {name: list(m) if isinstance(m, Sequence) else [m] for name, m in models.items()}
    if not (listed and all(listed.values())):
        raise InputError("no model was given to compare")
    if taken := sorted(set(models) & {"Gaussian", *(baselines or {})}):
        raise InputError(f"the name {taken[0]!r} belongs to a baseline")
    for name, fits in listed.items():
        if not all(isinstance(fit, FittedModel | LinearModel) for fit in fits):
            raise InputError(f"{name!r} must be a fitted model, or a list of them")
    fitted = {
        name: [fit.as_model() if isinstance(fit, LinearModel) else fit for fit in fits]
        for name, fits in listed.items()
    }
    named = [
        *((name, fit) for name, fits in fitted.items() for fit in fits),
        *(baselines or {}).items(),
    ]
    shapes = {(name, len(m.A), m.rate): None for name, m in named if isinstance(m, FittedModel)}
    if len({shape[1:] for shape in shapes}) > 1:
        takes = "; ".join(f"{name} takes {n} samples at {rate} Hz" for name, n, rate in shapes)
        raise InputError(f"the likelihoods would be of different things: {takes}")
    return fitted


def _note(fitted: Mapping[str, list[FittedModel]]) -> str:
    """What makes the ranking one of how the models were learned, and not of the models."""
    everyone = [model for fits in fitted.values() for model in fits]
    by_map = any(not (m.complete or "marginal_likelihood" in m.history) for m in everyone)
    unlearned = ", ".join(name for name, fits in fitted.items() if any(map(kept_start, fits)))
    notes = [MAP_NOTE] * by_map + [START_NOTE.format(unlearned)] * bool(unlearned)
    return " ".join(notes)


def with_white_noise(segments: Segments, snr: float, seed: int) -> tuple[Segments, float]:
    """Noisy copies at a gain of 1, and the noise's RMS. Their gist context stays clean."""
    rms = float(np.sqrt((segments.waveform**2).mean()) * 10 ** (-snr / 20))
    noise = rms * np.random.default_rng(seed).standard_normal(segments.waveform.shape, np.float32)
    return replace(segments, waveform=segments.waveform + noise, gain=np.ones(len(segments))), rms


def snr_db(clean: np.ndarray, estimate: np.ndarray) -> float:
    return float(10 * np.log10((clean**2).sum() / ((estimate - clean) ** 2).sum()))


def _score(
    model: Scored, segments: Segments, denoising: bool, options: dict[str, Any]
) -> tuple[np.ndarray, dict]:
    """Each segment's bits a sample, and the model's other columns."""
    few = thinned(segments, MEASURED_SEGMENTS)
    bits_per_nat = 1 / (np.log(2) * segments.waveform.shape[1])
    row = {"annealing_error": 0.0, "monte_carlo_error": 0.0}
    row |= dict.fromkeys(["doubtful", "sparseness", "usage", "denoising_db"], np.nan)
    if denoising and isinstance(model, FittedModel | GaussianMixture):
        row["denoising_db"] = _denoising_gain(model, few, options["seed"])
    if not isinstance(model, FittedModel):
        return bits_per_nat * model.log_likelihood(segments), row
    scored = log_marginal_likelihood(model, segments, **options)
    tails = scored.pareto_k.values
    row["annealing_error"] = bits_per_nat * float(scored.shortfall.mean())
    row["monte_carlo_error"] = bits_per_nat * float(np.linalg.norm(scored.error)) / len(segments)
    row["doubtful"] = float(np.mean(tails > MOST_PARETO_K)) if model.complete else np.nan
    return bits_per_nat * scored.log_likelihood.values, row | _code_measures(model, few)


def _denoising_gain(model: FittedModel | GaussianMixture, segments: Segments, seed: int) -> float:
    noisy, noise_rms = with_white_noise(segments, DENOISING_SNR_DB, seed)
    if isinstance(model, GaussianMixture):
        x, whitening = model.denoise(noisy, noise_rms), model.whitening
    else:
        x, whitening = denoise(model, noisy, noise_rms).x.values, model.front_end.whitening
    clean = segments.waveform
    return snr_db(clean, x @ np.linalg.inv(whitening)) - snr_db(clean, noisy.waveform)


def _code_measures(model: FittedModel, segments: Segments) -> dict[str, float]:
    if not model.n_density or model.priors.modeless:
        return {}
    v = converged_v(model, segments)
    with suppress(InputError):  # A layer with no slope has no B by which to judge usage.
        return {
            "sparseness": sparseness(v),
            "usage": float(usage(v, density_components(model)).mean()),
        }
    return {"sparseness": sparseness(v)}
