"""What the name of a label stands for: a phone, a phone in context, a word, or no speech."""

import re
import unicodedata

import numpy as np
from numpy.typing import ArrayLike

SILENCES = ("", "#", "_", "epi", "h#", "pau", "sil", "silb", "sile", "sp", "ssil")
# Kaldi's and the Montreal Forced Aligner's, then Buckeye's.
NOISES = ("spn", "nsn", "vocnoise", "noise", "iver", "laugh", "unknown")
# Events in brackets, such as <p:>, {B_TRANS} or +BREATH+, and Kaldi's pauses by place in a word.
_EVENT = re.compile(r"<.+>|\{\w{2,}\}|\[\w{4,}\]|\+\w+\+|(sil|spn|nsn)_[beis]")
# left-PHONE+right[state], where each part but the phone may lack. TIMIT's ax-h is one phone.
_IN_CONTEXT = re.compile(r"(?:[^+]+?-)??(?P<phone>(?i:ax-h)|[^-+]+?)(?:\+.+|\[\d+\])?")
_MOST_LETTERS = 3
_MOST_LONG_SHARE = 0.25
_MOST_SECONDS = 0.25


def is_silence(phones: ArrayLike) -> np.ndarray:
    """Whether each name stands for no phone: a pause, a noise, or no label."""
    names, places = np.unique(np.asarray(phones, dtype=str), return_inverse=True)
    found = [n in SILENCES + NOISES or bool(_EVENT.fullmatch(n)) for n in map(str.lower, names)]
    return np.array(found, bool)[places]


def without_context(name: str) -> str:
    match = None if _EVENT.fullmatch(name) else _IN_CONTEXT.fullmatch(name)
    return match["phone"] if match else name


def are_words(names: np.ndarray, seconds: np.ndarray) -> bool:
    """Whether labels are too long, in letters or in letters and time, to be phones."""
    if not (spoken := ~is_silence(names)).any():
        return False
    letters = np.array([_letters(name) for name in names[spoken]])
    slow = (letters == _MOST_LETTERS) & (seconds[spoken] > _MOST_SECONDS)
    return bool(np.mean((letters > _MOST_LETTERS) | slow) > _MOST_LONG_SHARE)


def _letters(name: str) -> int:
    """Without marks of stress, length and the like. A space or a Chinese sign shows a word."""
    if any(sign.isspace() or unicodedata.east_asian_width(sign) == "W" for sign in name):
        return _MOST_LETTERS + 1
    base = re.split("[-_]", name)[0]
    return sum(unicodedata.category(sign) in ("Ll", "Lu", "Lo") for sign in base)
