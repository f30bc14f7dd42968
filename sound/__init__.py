"""Files and arrays to whitened segments, and back to sound."""

from .corpora import fetch_librispeech, fetch_voicebank, sample_folder
from .errors import InputError
from .frontend import FrontEnd
from .labels import Labels, read_labels
from .recordings import Audio
from .resynthesis import resynthesise, track_f0
from .segments import Segments
from .speakers import Speakers
from .stimuli import SPEECH_LEVEL, stimulus

__all__ = [
    "SPEECH_LEVEL",
    "Audio",
    "FrontEnd",
    "InputError",
    "Labels",
    "Segments",
    "Speakers",
    "fetch_librispeech",
    "fetch_voicebank",
    "read_labels",
    "resynthesise",
    "sample_folder",
    "stimulus",
    "track_f0",
]
