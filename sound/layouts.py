"""What the name of a file tells: whether it is audio, and who said what in a well-known corpus."""

import re
from dataclasses import dataclass
from pathlib import Path

AUDIO_SUFFIXES = frozenset(
    {".3gp", ".aac", ".ac3", ".aif", ".aifc", ".aiff", ".amr", ".ape", ".au", ".bwf", ".caf"}
    | {".flac", ".m4a", ".m4b", ".mka", ".mp2", ".mp3", ".mp4", ".nist", ".oga", ".ogg", ".opus"}
    | {".rf64", ".shn", ".snd", ".sph", ".spx", ".voc", ".w64", ".wav", ".wave", ".webm", ".wma"}
    | {".wv", ".wv1", ".wv2"}
)
NO_SPEAKER_FOLDER = "_background_noise_"  # Speech Commands keeps it among its words.
# Each ends a path without its suffixes. The speaker and `said` together name the utterance.
_LAYOUTS = {
    "LibriSpeech, LibriTTS": (
        r"(?P<speaker>\w+)/(?P<chapter>\w+)/(?P=speaker)(?P<said>[-_](?P=chapter)[-_]\d{3}[\d_]*)"
    ),
    "LibriSpeech, moved": r"(?P<speaker>[1-9]\d{1,3})(?P<said>-[1-9]\d{2,5}-0\d{3})",
    "LibriTTS, moved": r"(?P<speaker>[1-9]\d{1,3})(?P<said>_[1-9]\d{2,5}_0\d{5}_0\d{5})",
    "Speech Commands": r"(?P<word>[^/]*)/(?P<speaker>[0-9a-f]{8})(?P<said>_nohash_\d+)",
    "VCTK, VoiceBank": r"(?P<speaker>p\d{3}|s5(?=_\d+_mic))(?P<said>_\d{3})(_mic[12])?",
    "TIMIT": r"(?i:(DR\d_)?(?P<speaker>[FM][A-Z]{3}\d)[/_](?P<said>S[AIX]\d+))",
}
_PATTERNS = [re.compile(f"/{pattern}$") for pattern in _LAYOUTS.values()]


@dataclass(frozen=True)
class Identity:
    """`folder` is the file's own, or the one above its chapter."""

    speaker: str
    utterance: str
    folder: Path


def identify(file: Path) -> Identity | None:
    """Who said what, if an absolute path is named as in one of the corpora."""
    tail = without_suffixes("/" + "/".join(file.parts[-3:]))
    if not (match := next(filter(None, (pattern.search(tail) for pattern in _PATTERNS)), None)):
        return None
    speaker, said, others = match["speaker"], match["said"], match.groupdict()
    if said[0] in "Ss":  # Copies of TIMIT come in either case.
        speaker, said = speaker.upper(), f"_{said.upper()}"
    utterance = Path(others.get("word", ""), speaker + said).as_posix()
    return Identity(speaker, utterance, file.parents["chapter" in others])


def first_microphone(file: Path) -> Path | None:
    """The file that holds the same speech as this one from a second microphone, in VCTK or WSJ."""
    if match := re.fullmatch(r"(.*_\d{3}_mic)2(\..*)|(.*\.wv)2()", file.name, re.IGNORECASE):
        return file.with_name("1".join(part for part in match.groups() if part is not None))
    return None


def without_suffixes(name: str) -> str:
    """`SA1` for `SA1.WAV`, and for its converted copy `SA1.WAV.wav`."""
    base, dot, suffix = name.rpartition(".")
    return without_suffixes(base) if base and dot + suffix.lower() in AUDIO_SUFFIXES else name
