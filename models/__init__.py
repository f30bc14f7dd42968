"""NumPyro models, their priors, and the record and file of a fitted model."""

from .distributions import GeneralizedGaussian
from .fitted import FittedModel
from .hierarchical import hierarchical_model
from .linear import linear_model
from .linear_fitted import LinearModel, load_linear
from .priors import Priors
from .storage import load, load_pretrained

__all__ = [
    "FittedModel",
    "GeneralizedGaussian",
    "LinearModel",
    "Priors",
    "hierarchical_model",
    "linear_model",
    "load",
    "load_linear",
    "load_pretrained",
]
