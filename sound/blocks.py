"""Sound as a stream of blocks: cut anew, resampled and band-limited."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from .errors import InputError

BLOCK_FRAMES = 1 << 16
RATE_RANGE = (100, 10_000_000)
PASSBAND = 0.925
"""The share of the Nyquist frequency up to which `band_limited` is flat."""


def check_rate(name: str, rate: float) -> None:
    if not (RATE_RANGE[0] <= rate <= RATE_RANGE[1] and float(rate).is_integer()):
        raise InputError(
            f"{name}: the sample rate must be a whole number from {RATE_RANGE[0]} to "
            f"{RATE_RANGE[1]:,} Hz, not {rate}"
        )


def full_scale(samples: np.ndarray) -> np.ndarray:
    """As float64, with the whole range of an integer type from -1 to 1."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float64)
    return samples / 2.0 ** (8 * samples.itemsize - 1) - (samples.dtype.kind == "u")


def regrouped(blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The same frames in blocks of `size`, and then the rest."""
    held, count = [], 0
    for block in blocks:
        held.append(block)
        count += len(block)
        if count >= size:
            joined, whole = np.concatenate(held), count // size * size
            yield from np.split(joined[:whole], count // size)
            held, count = [joined[whole:]], count - whole
    if count:
        yield np.concatenate(held)


def resampled(blocks: Iterable[np.ndarray], rate: int, new_rate: int) -> Iterator[np.ndarray]:
    """Mono blocks at another rate. At the same rate they are left as they are."""
    if rate == new_rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(rate, new_rate, 1, "float64", "VHQ")
    step = max(BLOCK_FRAMES * rate // new_rate, 1)  # So that no block grows.
    for block in blocks:
        for start in range(0, len(block), step):
            yield resampler.resample_chunk(block[start : start + step])
    yield resampler.resample_chunk(np.empty(0), last=True)


def band_limited(blocks: Iterable[np.ndarray], rate: int, new_rate: int) -> Iterator[np.ndarray]:
    """Mono blocks at `new_rate`, once through the low-pass that comes with resampling down."""
    if rate > new_rate:
        return resampled(blocks, rate, new_rate)
    # Zeros between the samples double the rate with no filter of their own. The image that they
    # add lies wholly above the band.
    doubled = (np.outer(block, [2, 0]).ravel() for block in resampled(blocks, rate, new_rate))
    return resampled(doubled, 2 * new_rate, new_rate)
