"""NumPyro models, their priors, and the record and file of a fitted model."""

from .distributions import GeneralizedGaussian
from .fitted import FittedModel
from .hierarchical import hierarchical_model, layered_model, paper_layer
from .linear import linear_model
from .linear_fitted import LinearModel, load_linear
from .loading import load, load_pretrained
from .priors import Priors

__all__ = [
    "FittedModel",
    "GeneralizedGaussian",
    "LinearModel",
    "Priors",
    "hierarchical_model",
    "layered_model",
    "linear_model",
    "load",
    "load_linear",
    "load_pretrained",
    "paper_layer",
]
