"""Find the streams that were joined end to end into one MP3, Ogg, FLAC or WAV file.

FFmpeg would take the first stream's length, rate and encoder delay for those of all.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

_SCAN_BYTES = 1 << 20
_LONGEST_MARK = 64
_LONGEST_OGG_PAGE = 27 + 255 + 255 * 255
_ID3 = rb"ID3[\x02-\x04]\0[\0\x10\x20\x40\x80\xc0](?P<id3>[\0-\x7f]{4})"
_APE = rb"APETAGEX\xd0\x07\0\0(?P<ape>.{4}).{7}[\xa0\xe0]"
_MP3_SYNC = rb"\xff[\xe0-\xff]"
# The frame in which an encoder states the length: a header, empty side information and a name.
_MP3_INFO = rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb].{2,4}\0{7,32}(?:Xing|Info|VBRI)"
_FLAC_INFO = rb"fLaC[\0\x80]\0\0\x22"
_OGG_FIRST_PAGE = rb"OggS\0\x02(?:\0{8}|\xff{8})"
# For each kind of file: how it begins, and what marks a join in it.
_KINDS = {
    "ogg": (rb"OggS", _OGG_FIRST_PAGE),
    "flac": (rb"fLaC", _FLAC_INFO),
    "wav": (rb"RIFF", rb"RIFF.{4}WAVE"),
    "mp3": (_MP3_SYNC, b"|".join([_MP3_INFO, _ID3, _APE])),
}


@dataclass(frozen=True)
class Part:
    """The bytes of one stream.

    `counted` is whether an MP3 states its length, and `unfinished` whether an Ogg lacks its end.
    """

    start: int
    stop: int
    counted: bool = False
    unfinished: bool = False


def joined_parts(file: BinaryIO, size: int) -> list[Part]:
    """The streams, without the tags around them. Empty for a single WAV, or another format."""
    first = 0
    while tag := re.match(_ID3, _read(file, first)):
        first += _tag_bytes(tag)
    head = _read(file, first)
    kind = next((kind for kind, (start, _) in _KINDS.items() if re.match(start, head)), None)
    if kind is None:
        return []
    spans, start = [], first
    for position, mark in _marks(file, _KINDS[kind][1], first, size):
        # The tracks of one Ogg stream each have a first page, and these stand together.
        if position >= start and not (kind == "ogg" and _only_first_pages(file, start, position)):
            spans.append((start, position))
            start = position + _tag_bytes(mark)
    parts = [
        Part(
            start,
            stop,
            counted=bool(re.match(_MP3_INFO, _read(file, start), re.DOTALL)),
            unfinished=kind == "ogg" and not _ogg_ends(file, start, stop),
        )
        for start, stop in [*spans, (start, size)]
        # Between two tags there may be only padding, or a tag of the oldest kind.
        if start < stop
        and re.search(_KINDS[kind][0], _read(file, start, min(stop - start, _SCAN_BYTES)))
    ]
    return parts if kind != "wav" or len(parts) > 1 else []


def _read(file: BinaryIO, start: int, count: int = _LONGEST_MARK) -> bytes:
    file.seek(start)
    return file.read(count)


def _marks(file: BinaryIO, pattern: bytes, first: int, size: int) -> Iterator[tuple[int, re.Match]]:
    for offset in range(first, size, _SCAN_BYTES):
        content = _read(file, offset, _SCAN_BYTES + _LONGEST_MARK)
        for mark in re.finditer(pattern, content, re.DOTALL):
            if mark.start() < _SCAN_BYTES:
                yield offset + mark.start(), mark


def _tag_bytes(mark: re.Match) -> int:
    """The length of the tag that begins with this mark, or 0 if it begins a stream."""
    if mark.lastgroup == "id3":
        has_footer = mark[0][5] == 0x10
        return 10 * (1 + has_footer) + sum(b << 7 * i for i, b in enumerate(mark["id3"][::-1]))
    return 32 + int.from_bytes(mark["ape"], "little") if mark.lastgroup == "ape" else 0


def _only_first_pages(file: BinaryIO, start: int, stop: int) -> bool:
    return not re.search(rb"OggS\0[^\x02]", _read(file, start, min(stop - start, _SCAN_BYTES)))


def _ogg_ends(file: BinaryIO, start: int, stop: int) -> bool:
    """Whether the last page is whole, and is flagged as the end of its stream."""
    start = max(start, stop - 2 * _LONGEST_OGG_PAGE)
    _, found, page = _read(file, start, stop - start).rpartition(b"OggS\0")
    if not found or len(page) < 22:
        return False
    flags, segments = page[0], page[21]
    return bool(flags & 4) and len(page) >= 22 + segments + sum(page[22 : 22 + segments])
