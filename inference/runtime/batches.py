"""Run compiled code over any number of segments, in batches of one fixed size."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from .threads import side_by_side

TOLERANCE = 0.01
"""How far above its optimum, in nats, a converged segment may lie."""


class Solution(NamedTuple):
    """For each segment: the code, its distance from the optimum in nats, and the steps taken."""

    code: np.ndarray
    gap: np.ndarray
    steps: np.ndarray


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def batch_size() -> int:
    return 256 if on_cpu() else 4096


def in_batches(
    function: Callable[..., Any], *rows: Any, size: int | None = None, progress: str | None = None
) -> Any:
    """Apply `function` to pytrees of per-segment arrays. It always sees `size` rows.

    Zeros fill the last batch, and what it makes of them is dropped. `progress` names a bar to show.
    """
    size = size or batch_size()
    rows = jax.tree.map(np.asarray, rows)
    count = len(jax.tree.leaves(rows)[0])

    def run(start: int) -> Any:
        def cut(array: np.ndarray) -> np.ndarray:
            part = array[start : start + size]
            if len(part) == size:
                return part
            return np.concatenate([part, np.zeros((size - len(part), *part.shape[1:]), part.dtype)])

        return jax.device_get(function(*jax.tree.map(cut, rows)))

    starts, whole = range(0, count, size), None
    with tqdm(desc=progress, total=count, unit="segment", disable=not progress) as bar:
        for start, result in zip(starts, side_by_side(run, starts), strict=True):
            if whole is None:
                whole = jax.tree.map(lambda a: np.empty((count, *a.shape[1:]), a.dtype), result)
            for into, part in zip(*map(jax.tree.leaves, (whole, result)), strict=True):
                into[start : start + size] = part[: count - start]
            bar.update(min(size, count - start))
    return whole


def until_converged(
    improve: Callable[..., Any],
    data: Any,
    code: np.ndarray,
    schedule: list[int],
    tolerance: float,
    size: int | None = None,
) -> Solution:
    """Call `improve(steps, data, code) -> (code, gap)` with each count in `schedule`.

    A segment retires once its gap is within `tolerance`, so its code does not depend on the others.
    """
    code, gap = in_batches(functools.partial(improve, schedule[0]), data, code, size=size)
    taken = np.full(len(gap), schedule[0], np.int32)
    for steps in schedule[1:]:
        if not (rows := np.flatnonzero(~(gap <= tolerance))).size:
            break
        pending = jax.tree.map(operator.itemgetter(rows), (data, code))
        code[rows], gap[rows] = in_batches(functools.partial(improve, steps), *pending, size=size)
        taken[rows] += steps
    return Solution(code, gap, taken)
