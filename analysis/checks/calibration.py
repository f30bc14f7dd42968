"""Checks of a model as a generator of sound, each of which can fail."""

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array
from scipy.special import ndtr

from ...inference.posterior.denoising import predict_gap
from ...inference.runtime.compilation import compiled
from ...models import FittedModel
from ...models.joint import Joint
from ...sound import Segments

GAP_SHARE = 0.1
PRIOR_DRAWS = 4096


def prior_energy_ratio(model: FittedModel, segments: Segments, seed: int = 0) -> float:
    """The median whitened energy of draws from the prior, over that of the segments."""
    energy = (np.asarray(_draw_x(model.joint, seed), float) ** 2).mean(axis=-1)
    return float(np.median(energy) / np.median(model.segments(segments).rms ** 2))


@compiled()
def _draw_x(joint: Joint, seed: int) -> Array:
    return joint.draw(jax.random.key(seed), PRIOR_DRAWS)["x"]


def gap_coverage(model: FittedModel, segments: Segments, level: float = 0.9) -> float:
    """How often the central predictive interval holds a masked sample.

    The middle tenth of each waveform is masked, and predicted from the rest.
    """
    size = max(round(GAP_SHARE * len(model.A)), 1)
    gap = slice((len(model.A) - size) // 2, (len(model.A) + size) // 2)
    means, deviations = predict_gap(model, segments, gap)
    below = ndtr((segments.waveform[:, None, gap] - means) / deviations).mean(axis=1)
    return float((np.abs(below - 0.5) <= level / 2).mean())


def predictive_checks(posterior: xr.DataTree) -> xr.Dataset:
    """For three statistics of each segment: `observed`, the replicates' `median`, and `p`.

    `p` is the share of replicates above the observation, and is near 0 or 1 where the model fails.
    """

    def statistics(group: str) -> xr.DataArray:
        x = posterior[group].dataset["x"].astype(float)
        energy = (x**2).mean("lag")
        values = {
            "energy (dB)": 10 * energy.pipe(np.log10),
            "kurtosis": (x**4).mean("lag") / energy**2,
            "correlation of neighbours": (x * x.shift(lag=1)).mean("lag") / energy,
        }
        return xr.Dataset(values).to_dataarray("statistic")

    observed = statistics("observed_data")
    replicates = statistics("posterior_predictive")
    draws = ["chain", "draw"]
    return xr.Dataset(
        {
            "observed": observed,
            "median": replicates.median(draws),
            "p": (replicates > observed).mean(draws),
        }
    )
