"""The calibrated model on held-out speakers: as a generator and denoiser, and with a gist prior."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
from common import arguments, draw, table

from denscomp import analysis
from denscomp.analysis.checks.comparison import snr_db
from denscomp.analysis.listening import overlapping_segments
from denscomp.inference import adapt_gist, denoise, encode, fit
from denscomp.inference.posterior.denoising import whitened_noise
from denscomp.models import FittedModel, load_pretrained
from denscomp.models.loading import load_named
from denscomp.sound import Segments, resynthesise, track_f0

RATE = 8000


def noisy(clean: np.ndarray, snr: float, seed: int = 0) -> tuple[np.ndarray, float]:
    rms = float(clean.std() * 10 ** (-snr / 20))
    return clean + rms * np.random.default_rng(seed).standard_normal(len(clean)), rms


def calibration(test: Path, others: list[str]) -> Iterator[list]:
    for name in ("paper", "calibrated", *others):
        model = load_named(name)
        segments = draw(model, test, 4096)
        ratio, coverage = (
            analysis.prior_energy_ratio(model, segments),
            analysis.gap_coverage(model, segments[::8]),
        )
        yield [name, f"{ratio:.3g}", f"{coverage:.1%}"]


def excerpts(model: FittedModel, folder: Path, count: int) -> list[np.ndarray]:
    """A second and a half from each of `count` speakers."""
    speakers = list({r.speaker: r for r in model.front_end.open(folder)}.values())
    return [r.samples()[RATE // 2 : 2 * RATE] for r in speakers[:: len(speakers) // count][:count]]


def flat_map(flat: FittedModel, sound: np.ndarray, rms: float) -> np.ndarray:
    segments = overlapping_segments(flat, (sound, RATE))
    covariance = whitened_noise(flat.front_end.whitening, rms * segments.gain[0])
    model = flat.with_priors(noise=dist.MultivariateNormal(np.zeros(len(covariance)), covariance))
    return segments.to_sound(encode(model, segments).u.values @ model.A.T)


def posterior_mean(model: FittedModel, sound: np.ndarray, rms: float) -> np.ndarray:
    return analysis.denoise_recording(model, (sound, RATE), rms)


def denoising(train: Path, test: Path) -> Iterator[list]:
    """The flat model's scales are multiplied by the factor that denoises training speakers best."""

    def score(method: partial, sounds: list[np.ndarray]) -> np.ndarray:
        estimates = [method(*noisy(clean, 5, seed)) for seed, clean in enumerate(sounds)]
        return np.array([snr_db(c[: len(e)], e) for c, e in zip(sounds, estimates, strict=True)])

    flat = fit(train, n_density=0, progress=False)
    tuning = [sound[: RATE // 2] for sound in excerpts(flat, train, 4)]
    methods = {}
    for name, method in (("MAP", flat_map), ("posterior mean", posterior_mean)):
        options = {
            factor: partial(method, replace(flat, offset=flat.offset + np.log(factor, dtype="f4")))
            for factor in (1 / 8, 1 / 4, 1 / 2, 1, 2)
        }
        factor = max(options, key=lambda key: score(options[key], tuning).mean())
        methods[f"flat sparse coding, {name}, scales × {factor:g}"] = options[factor]
    methods["calibrated model"] = partial(posterior_mean, load_pretrained("calibrated"))
    sounds = excerpts(flat, test, 10)
    scores = {name: score(method, sounds) for name, method in methods.items()}
    for name, values in scores.items():
        lead = scores["calibrated model"] - values
        yield [
            name,
            f"{values.mean():.2f}",
            f"{lead.mean():.2f} ± {lead.std(ddof=1) / 10**0.5:.2f}",
        ]


def gist_prior(train: Path, test: Path) -> Iterator[list]:
    """On resynthesised speech, whose f0 is known. The true v is that inferred without noise."""
    model = load_pretrained("calibrated")
    speech = {
        side: [resynthesise(utterance) for utterance in track_f0(folder, most_minutes=minutes)]
        for side, folder, minutes in (("train", train, 12), ("test", test, 4))
    }

    def cut(side: str, snr: float) -> Segments:
        """At a fixed level, so that v means the same with and without noise."""
        parts = []
        for seed, utterance in enumerate(speech[side]):
            clean = np.r_[1e-6, utterance.samples[1:-1], 1e-6]  # No silence to trim, so one grid.
            added = np.random.default_rng(seed).normal(0, 10 ** (-snr / 20), len(clean))
            parts.append(
                model.segments((clean / clean.std() + added, RATE), level=1, hop_ms=hops[side])
            )
        return Segments.concatenate(parts)

    hops = {"train": 140, "test": 300}
    clean = {side: cut(side, 120) for side in speech}
    v = {side: denoise(model, clean[side]).v.values for side in speech}
    f0 = {
        side: np.concatenate(
            [u.f0_of(part) for u, part in zip(speech[side], by_recording(clean[side]), strict=True)]
        )
        for side in speech
    }
    readout = analysis.fit_readout(v["train"], f0["train"])
    voiced = int(np.isfinite(f0["test"]).sum())
    error = analysis.gross_error(readout(v["test"]), f0["test"])
    yield ["none", f"{len(f0['test'])} segments, {voiced} voiced", "0", "", f"{error:.1%}"]
    on_clean = adapt_gist(model, clean["train"], v["train"])
    for snr in (20, 10, 0):
        segments, in_noise = cut("test", snr), adapt_gist(model, cut("train", snr), v["train"])
        arms = {
            "no gist": model,
            "gist, fitted in quiet": on_clean,
            "gist, fitted in noise": in_noise,
        }
        for name, arm in arms.items():
            found = denoise(arm, segments, 10 ** (-snr / 20), gist_prior=arm is not model)
            waveform = found.x.values @ np.linalg.inv(model.front_end.whitening)
            yield [
                f"{snr} dB",
                name,
                f"{np.sqrt(((found.v.values - v['test']) ** 2).mean()):.3f}",
                f"{snr_db(clean['test'].waveform, waveform):.2f}",
                f"{analysis.gross_error(readout(found.v.values), f0['test']):.1%}",
            ]


def by_recording(segments: Segments) -> list[Segments]:
    starts = np.flatnonzero(np.diff(segments.time) <= 0) + 1
    return [segments[rows] for rows in np.split(np.arange(len(segments)), starts)]


def main() -> None:
    options = arguments(
        __doc__, "train", "test", parts=["calibration", "denoising", "gist"], models=True
    )
    if "calibration" in options.only:
        table(
            [
                "Model",
                "Energy of prior draws, over the data's",
                "Masked samples in their 90% interval",
            ],
            calibration(options.test, options.models),
        )
    if "denoising" in options.only:
        table(
            ["From 5 dB", "SNR (dB)", "Lead of the calibrated model"],
            denoising(options.train, options.test),
        )
    if "gist" in options.only:
        table(
            ["Noise", "Prior on v", "RMS error of v", "SNR (dB)", "Gross pitch errors"],
            gist_prior(options.train, options.test),
        )


if __name__ == "__main__":
    main()
