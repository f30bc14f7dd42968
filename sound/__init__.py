"""Files and arrays to whitened segments, and back to sound."""

from .corpora import fetch_librispeech, sample_folder
from .errors import InputError
from .frontend import FrontEnd
from .labels import Labels, read_labels
from .recordings import Audio
from .segments import Segments

__all__ = [
    "Audio",
    "FrontEnd",
    "InputError",
    "Labels",
    "Segments",
    "fetch_librispeech",
    "read_labels",
    "sample_folder",
]
