"""The error of a mean over segments, which are not independent."""

import numpy as np


def clustered_standard_error(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The sandwich estimate along the last axis, for independent `groups`. It needs two."""
    order, centred = np.argsort(groups, kind="stable"), values - values.mean(-1, keepdims=True)
    firsts = np.unique(groups[order], return_index=True)[1]
    totals, count = np.add.reduceat(centred[..., order], firsts, axis=-1), len(firsts)
    correction = count / (count - 1) if count > 1 else np.nan
    return np.sqrt(correction * (totals**2).sum(-1)) / len(groups)
