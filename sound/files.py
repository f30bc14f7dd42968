"""Find the recordings in files and folders, each once and in a fixed order, and their labels."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .errors import InputError

logger = logging.getLogger(__name__)

AUDIO_SUFFIXES = frozenset(
    {".aif", ".aifc", ".aiff", ".au", ".bwf", ".caf", ".flac", ".mp2", ".mp3", ".nist", ".oga"}
    | {".ogg", ".opus", ".rf64", ".snd", ".sph", ".voc", ".w64", ".wav", ".wave"}
    | {".3gp", ".aac", ".ac3", ".amr", ".ape", ".m4a", ".m4b", ".mka", ".mp4", ".shn", ".spx"}
    | {".webm", ".wma", ".wv", ".wv1", ".wv2"}
)
# In order of preference: aligners keep a plain transcript as .lab beside their TextGrid.
LABEL_SUFFIXES = (".phn", ".textgrid", ".lab")


@dataclass(frozen=True)
class AudioFile:
    """A recording on disk.

    `name` and `speaker` are the posix paths of the file and of its speaker's folder, relative to
    the folder searched. They take in more leading folders where they would be empty or clash.
    `labels` is the label file beside it that has its name, in any letter case. `searched` is the
    folder in which the file was found, or None if it was named.
    """

    path: Path
    name: str
    speaker: str
    labels: Path | None
    searched: Path | None = None

    def absolute(self) -> "AudioFile":
        """For a worker whose current folder is another."""
        labels = self.labels and self.labels.absolute()
        return replace(self, path=self.path.absolute(), labels=labels)


def find_audio(paths: Iterable[str | os.PathLike]) -> list[AudioFile]:
    """List the given files, and the audio files anywhere under the given folders."""
    # Keyed by real path, so that a file reached twice counts once.
    found: dict[Path, tuple[Path, Path]] = {}
    paths = list(map(Path, paths))
    for given in paths:
        files = _files_at(given)
        root = given if given.is_dir() else given.parent
        for file in files:
            found.setdefault(Path(os.path.realpath(file)), (file, root))
    if not found:
        raise InputError("no audio file or folder was given")

    # `SA1.WAV.wav` is `SA1.WAV` converted, and is the one that is sure to be readable.
    converted = {
        file.with_suffix("") for file, _ in found.values() if file.suffix.lower() == ".wav"
    }
    kept = [(file, root) for file, root in found.values() if file not in converted]
    names = _distinct_names(kept)
    speakers = _distinct_names([(_speaker_folder(file), root) for file, root in kept])
    label_files = {folder: _label_files(folder) for folder in {file.parent for file, _ in kept}}
    return [
        AudioFile(
            file,
            name,
            speaker,
            _labels_of(file, label_files[file.parent]),
            root if root in paths else None,
        )
        for (file, root), name, speaker in zip(kept, names, speakers, strict=True)
    ]


def original(file: Path) -> Path:
    """`SA1.WAV` for its converted copy `SA1.WAV.wav`, and otherwise the file itself."""
    base = file.with_suffix("")
    return base if base.suffix.lower() in AUDIO_SUFFIXES else file


def _label_files(folder: Path) -> dict[str, list[Path]]:
    """By their stem in lower case. A folder may hold thousands, so it is listed only once."""
    found = defaultdict(list)
    for path in folder.glob("*"):
        if path.suffix.lower() in LABEL_SUFFIXES:
            found[path.stem.lower()].append(path)
    return found


def _labels_of(file: Path, label_files: dict[str, list[Path]]) -> Path | None:
    stem = original(file).stem
    return min(
        label_files.get(stem.lower(), []),
        key=lambda path: (path.stem != stem, LABEL_SUFFIXES.index(path.suffix.lower()), path),
        default=None,
    )


def _files_at(path: Path) -> list[Path]:
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises in a forbidden folder
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    # A file's own place goes before a link to it, since the folder names the speaker.
    real = path.resolve()
    files = sorted(
        _walk(path, ancestors=frozenset()),
        key=lambda file: (Path(os.path.realpath(file)) != real / file.relative_to(path), file),
    )
    if not files:
        raise InputError(f"{path}: the folder holds no audio files")
    return files


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:
        return
    try:
        entries = [(entry, entry.is_dir()) for entry in folder.iterdir()]
    except OSError as error:
        logger.warning("%s: the folder is left out (%s)", folder, error.strerror)
        return
    for entry, is_folder in entries:
        if entry.name.startswith("."):
            continue
        if is_folder:
            yield from _walk(entry, ancestors | {real})
        elif entry.suffix.lower() in AUDIO_SUFFIXES:
            yield entry


def _speaker_folder(file: Path) -> Path:
    folder = _absolute(file.parent)
    librispeech_stem = re.escape(f"{folder.parent.name}-{folder.name}-") + r"\d+"
    return folder.parent if re.fullmatch(librispeech_stem, file.stem) else folder


def _distinct_names(paths_and_roots: list[tuple[Path, Path]]) -> list[str]:
    """Name each path from its root, adding leading folders until different paths differ."""
    tails: dict[tuple[str, ...], int] = {}
    order = []
    for path, root in paths_and_roots:
        parts = _absolute(path).parts
        tails.setdefault(parts, max(len(parts) - len(_absolute(root).parts), 1))
        order.append(parts)
    extra = 0
    while len({parts[-length - extra :] for parts, length in tails.items()}) < len(tails):
        extra += 1
    return [Path(*parts[-tails[parts] - extra :]).as_posix() for parts in order]


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - Path.resolve would rename links
