"""The error of a mean over segments, which are not independent."""

import numpy as np


def clustered_standard_error(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The sandwich estimate along the last axis, for independent `groups`. It needs two."""
    members = groups[:, None] == np.unique(groups)
    totals, count = (values - values.mean(-1, keepdims=True)) @ members, members.shape[1]
    correction = count / (count - 1) if count > 1 else np.nan
    return np.sqrt(correction * (totals**2).sum(-1)) / len(groups)
