"""NumPyro models, their priors, and the record and file of a fitted model."""

from .distributions import GeneralizedGaussian
from .fitted import FittedModel
from .hierarchical import hierarchical_model
from .priors import Priors
from .storage import load, load_pretrained

__all__ = [
    "FittedModel",
    "GeneralizedGaussian",
    "Priors",
    "hierarchical_model",
    "load",
    "load_pretrained",
]
