"""Find the recordings in files and folders, each once and in a fixed order, and their labels."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .errors import InputError
from .layouts import AUDIO_SUFFIXES as AUDIO_SUFFIXES
from .layouts import NO_SPEAKER_FOLDER, Identity, first_microphone, identify, without_suffixes
from .speakers import Speakers, named_speakers

logger = logging.getLogger(__name__)

# In order of preference: aligners keep a plain transcript as .lab beside their TextGrid.
LABEL_SUFFIXES = (".phn", ".textgrid", ".phones", ".lab")


@dataclass(frozen=True)
class AudioFile:
    """A recording on disk.

    Attributes:
        name: Its posix path in the folder searched, with more leading folders where names clash.
        speaker: Its speaker's folder, named likewise, or the name that a corpus or the user gives.
        labels: The label file beside it that has its name, in any letter case.
        searched: The folder in which it was found, or None if it was named.
        voice: The speaker, alike in every search: a name, or a folder where nothing else says.
        origin: The utterance, alike for its links, formats, microphones and noisy copies.
    """

    path: Path
    name: str
    speaker: str
    labels: Path | None
    searched: Path | None = None
    voice: str | Path | None = None
    origin: Path | None = None

    def absolute(self) -> "AudioFile":
        """For a worker whose current folder is another."""
        labels = self.labels and self.labels.absolute()
        return replace(self, path=self.path.absolute(), labels=labels)


def find_audio(
    paths: Iterable[str | os.PathLike], *, speakers: Speakers | None = None
) -> list[AudioFile]:
    """List the given files, and the audio files anywhere under the given folders.

    `speakers` is as for `FrontEnd.segments`.
    """
    # Keyed by real path, so that a file reached twice counts once.
    found: dict[Path, tuple[Path, Path]] = {}
    places = dict.fromkeys(map(Path, paths))
    for given in places:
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
    files = [file for file, _ in found.values()]
    present = set(files)
    second = {file for file in files if file not in places and first_microphone(file) in present}
    kept = [pair for pair in found.values() if pair[0] not in converted and pair[0] not in second]
    names = _distinct_names(kept)
    label_files = {folder: _label_files(folder) for folder in {file.parent for file, _ in kept}}
    return [
        AudioFile(
            file,
            name,
            speaker,
            _labels_of(file, label_files[file.parent]),
            searched=None if file in places else root,
            voice=voice,
            origin=_origin(file),
        )
        for (file, root), name, (speaker, voice) in zip(
            kept, names, _speakers(kept, names, speakers), strict=True
        )
    ]


def _origin(file: Path) -> Path:
    real = Path(os.path.realpath(file))
    known = identify(_absolute(file)) or identify(real)
    return Path(known.utterance) if known else real.with_name(without_suffixes(real.name))


def _speakers(
    files: list[tuple[Path, Path]], names: list[str], speakers: Speakers | None
) -> list[tuple[str, str | Path]]:
    """The `speaker` and the `voice` of each file."""
    paths = [_absolute(file) for file, _ in files]
    if speakers is not None:
        return [(name, name) for name in named_speakers(speakers, paths, names)]
    known = list(map(identify, paths))
    folders = [k.folder if k else path.parent for k, path in zip(known, paths, strict=True)]
    shown = _distinct_names([(f, root) for f, (_, root) in zip(folders, files, strict=True)])
    homes = defaultdict(set)
    for each, folder in zip(known, folders, strict=True):
        homes[each and each.speaker].add(folder)

    def named(each: Identity | None, folder: Path, name: str) -> tuple[str, str | Path]:
        if each is None:
            return name, Path(os.path.realpath(folder))
        # A folder that is named after a speaker, and holds all their files, stays their name.
        own = len(homes[each.speaker]) == 1 and re.search(
            rf"(?<!\d){each.speaker}$", folder.name, re.IGNORECASE
        )
        return name if own else each.speaker, each.speaker

    return list(map(named, known, folders, shown))


def _label_files(folder: Path) -> dict[str, list[Path]]:
    """By their stem in lower case. A folder may hold thousands, so it is listed only once."""
    found = defaultdict(list)
    for path in folder.glob("*"):
        if path.suffix.lower() in LABEL_SUFFIXES:
            found[path.stem.lower()].append(path)
    return found


def _labels_of(file: Path, label_files: dict[str, list[Path]]) -> Path | None:
    stem = without_suffixes(file.stem)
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
        if entry.name.startswith(".") or entry.name == NO_SPEAKER_FOLDER:
            continue
        if is_folder:
            yield from _walk(entry, ancestors | {real})
        elif entry.suffix.lower() in AUDIO_SUFFIXES:
            yield entry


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
