"""Starts, MAP codes, learning, posteriors and evidence."""

from .alignment import line_up
from .coding.code_files import encode_files
from .coding.code_folders import open_codes
from .coding.encoding import EncodeOptions, encode
from .coding.starts import initial_values
from .learning.fit import fit
from .learning.gist_pathway import adapt_gist
from .learning.ica_fitting import fit_linear
from .learning.settings import Settings
from .posterior.components import sample_components
from .posterior.denoising import denoise
from .posterior.diagnostics import ConvergenceWarning, convergence
from .posterior.evidence import log_marginal_likelihood
from .posterior.sampling import sample_posterior

__all__ = [
    "ConvergenceWarning",
    "EncodeOptions",
    "Settings",
    "adapt_gist",
    "convergence",
    "denoise",
    "encode",
    "encode_files",
    "fit",
    "fit_linear",
    "initial_values",
    "line_up",
    "log_marginal_likelihood",
    "open_codes",
    "sample_components",
    "sample_posterior",
]
