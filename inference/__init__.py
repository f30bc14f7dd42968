"""Starts, MAP codes, learning, posteriors and evidence."""

from .code_files import encode_files
from .component_posterior import sample_components
from .encoding import encode
from .evidence import log_marginal_likelihood
from .fitting import fit
from .gist_learning import adapt_gist
from .ica_fitting import fit_linear
from .mixing import ConvergenceWarning, convergence
from .posterior import sample_posterior
from .restoration import denoise
from .settings import Settings
from .starts import initial_values

__all__ = [
    "ConvergenceWarning",
    "Settings",
    "adapt_gist",
    "convergence",
    "denoise",
    "encode",
    "encode_files",
    "fit",
    "fit_linear",
    "initial_values",
    "log_marginal_likelihood",
    "sample_components",
    "sample_posterior",
]
