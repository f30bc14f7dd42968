"""Starts, MAP codes, learning, posteriors and evidence."""

from .code_files import encode_files
from .encoding import encode
from .fitting import fit
from .settings import Settings
from .starts import initial_values

__all__ = ["Settings", "encode", "encode_files", "fit", "initial_values"]
