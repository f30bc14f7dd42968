"""Run separate tasks through joblib, on whichever backend the caller has configured."""

from collections.abc import Callable, Sequence
from typing import Any

import joblib
from tqdm import tqdm

from .threads import one_blas_thread


@one_blas_thread()
def run_tasks(function: Callable, tasks: Sequence[tuple], name: str, progress: bool) -> list:
    """`function(*task)` for each task, in order."""
    # A task travels as one tuple. joblib would park large arguments on a Dask worker, where they
    # would die with it.
    calls = (joblib.delayed(_apply)((function, task)) for task in tasks)
    results = joblib.Parallel(return_as="generator", batch_size=1)(calls)
    return list(tqdm(results, name, total=len(tasks), disable=not progress))


def _apply(call: tuple[Callable, tuple]) -> Any:
    function, task = call
    return function(*task)
