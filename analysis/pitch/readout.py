"""A multinomial linear readout of f0 from any features, and how an estimate is scored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from ...sound import InputError, Segments
from .network import most_probable_f0

GROSS = 0.2


class Estimator(NamedTuple):
    """`estimate` gives each segment's f0 in Hz. `setting` says what was chosen.

    `evidence`, if there is any, gives the log probability of each of the network's semitones.
    """

    estimate: Callable[[Segments], np.ndarray]
    setting: str
    evidence: Callable[[Segments], np.ndarray] | None = None


def is_gross(estimate: np.ndarray, f0: np.ndarray) -> Bool[np.ndarray, " segment"]:
    """Whether each estimate is missing, or more than 20% from the true f0."""
    return ~(np.abs(estimate / f0 - 1) <= GROSS)


def gross_error(estimate: np.ndarray, f0: np.ndarray) -> float:
    """The share of gross errors among the voiced segments: those whose f0 is not NaN."""
    if np.shape(estimate) != np.shape(f0) or np.isnan(f0).all():
        raise InputError("scoring needs one estimate for each f0, and a voiced segment")
    return float(is_gross(estimate, f0)[~np.isnan(f0)].mean())


@dataclass(frozen=True, eq=False)
class Readout:
    """A classifier over semitones. Call it on features for their f0, in Hz."""

    classifier: Any

    def __call__(self, features: Float[np.ndarray, "segment feature"]) -> np.ndarray:
        return most_probable_f0(self.classifier.predict_proba(features), self.classifier.classes_)


def fit_readout(
    features: Float[np.ndarray, "segment feature"],
    f0: Float[np.ndarray, " segment"],
    *,
    penalty: float = 1.0,
    classifier: Any = None,
) -> Readout:
    """Multinomial logistic regression from standardised features to the semitone of f0.

    Segments whose f0 is NaN are left out. `penalty` is the precision of the Gaussian prior on the
    weights. A scikit-learn `classifier` can take the regression's place.
    """
    if np.ndim(features) != 2 or np.shape(f0) != (len(features),):
        raise InputError(f"features {np.shape(features)} need one row for each f0 {np.shape(f0)}")
    voiced = ~np.isnan(f0)
    if not (np.isfinite(features[voiced]).all() and (f0[voiced] > 0).all()):
        raise InputError("the features must be finite, and f0 positive")
    semitones = np.rint(12 * np.log2(f0[voiced])).astype(int)
    if len(set(semitones)) < 2:
        raise InputError("a readout needs voiced speech at more than one pitch")
    if classifier is None:
        classifier = _regression(penalty)
    pipeline = make_pipeline(FunctionTransformer(_never_empty), StandardScaler(), classifier)
    return Readout(pipeline.fit(features[voiced], semitones))


def _regression(penalty: float) -> LogisticRegression:
    regression = LogisticRegression(max_iter=2000)
    if "alpha" in regression.get_params():  # From scikit-learn 1.10, which deprecates C.
        return regression.set_params(alpha=penalty)
    return regression.set_params(C=1 / penalty)


def _never_empty(features: np.ndarray) -> np.ndarray:
    """With no features, as in a flat model's v, a readout guesses the commonest f0."""
    return features if features.shape[1] else np.zeros((len(features), 1))
