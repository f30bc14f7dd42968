"""Read a TextGrid in any form that Praat writes: long, short, chronological or binary.

The libraries under a permissive licence each lose signs, exponents or whole forms, some without
a word. All forms are one sequence of numbers and texts, so one walk reads them.
"""

import io
import re
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from .errors import InputError
from .text import check_readable, decoded, read_bytes

Interval: TypeAlias = tuple[float, float, str]

_BINARY = b"ooBinaryFile"
_CHRONOLOGICAL = "Praat chronological TextGrid text file"
# Praat takes texts in quotes and numbers that stand free. Other words, and "!" on, are comments.
_TOKEN = re.compile(
    r'"(?P<text>(?:[^"]|"")*+)"|![^\r\n]*|\[[^\]\n]*\]|(?P<number>[-+.\d][^\s"!]*)|[^\s"=]+'
)


@dataclass(frozen=True)
class Tier:
    """The `intervals` of a point tier are empty."""

    name: str
    is_points: bool
    intervals: list[Interval] = field(default_factory=list)


@dataclass(frozen=True)
class TextGrid:
    start: float
    end: float
    tiers: list[Tier]


class _TextValues:
    def __init__(self, text: str) -> None:
        self.tokens = (token for token in _TOKEN.finditer(text) if token.lastgroup)
        self.ahead = next(self.tokens, None)

    def _take(self, kind: str) -> str:
        token, self.ahead = self.ahead, next(self.tokens, None)
        if token is None:
            raise EOFError
        if token.lastgroup != kind:
            line = token.string.count("\n", 0, token.start()) + 1
            raise ValueError(f"line {line} should hold a {kind}")
        return token[kind]

    def number(self) -> float:
        return float(self._take("number"))

    def count(self) -> int:
        return int(self._take("number"))

    def text(self) -> str:
        return self._take("text").replace('""', '"')

    kind = text

    def has_tiers(self) -> bool:
        return self.ahead is not None


class _BinaryValues:
    def __init__(self, content: bytes) -> None:
        self.file = io.BytesIO(content)

    def _take(self, size: int) -> bytes:
        if len(content := self.file.read(size)) < size:
            raise EOFError
        return content

    def number(self) -> float:
        return struct.unpack(">d", self._take(8))[0]

    def count(self, size: int = 4) -> int:
        return int.from_bytes(self._take(size), "big")

    def text(self) -> str:
        if (length := self.count(2)) != 0xFFFF:
            return self._take(length).decode("latin-1")
        # The length counts characters, and one outside the basic plane takes two units.
        units = [self._take(2) for _ in range(self.count(2))]
        for unit in units:
            if 0xD8 <= unit[0] < 0xDC:
                units.append(self._take(2))
        return b"".join(units).decode("utf-16-be")

    def kind(self) -> str:
        return self._take(self.count(1)).decode("latin-1")

    def has_tiers(self) -> bool:
        return bool(self.count(1))


_Values: TypeAlias = _TextValues | _BinaryValues


def read_textgrid(path: Path) -> TextGrid:
    content = read_bytes(path)
    text = None if content.startswith(_BINARY) else decoded(content)
    check_readable(path, (text or "")[:8])
    try:
        if text is None:
            return _by_tier(_BinaryValues(content.removeprefix(_BINARY)))
        values = _TextValues(text)
        return _by_time(values) if values.text() == _CHRONOLOGICAL else _by_tier(values)
    except (EOFError, ValueError) as error:
        cause = str(error) or "it ends before all that it declares"
        raise InputError(f"{path}: is not a whole TextGrid: {cause}") from error


def _by_tier(values: _Values) -> TextGrid:
    if (kind := values.kind()) != "TextGrid":
        raise ValueError(f"it holds a {kind[:40]!r}")
    grid = TextGrid(values.number(), values.number(), [])
    for _ in range(values.count() if values.has_tiers() else 0):
        grid.tiers.append(tier := _tier(values))
        for _ in range(values.count()):
            _add_entry(tier, values)
    if isinstance(values, _TextValues) and values.ahead:
        raise ValueError("it holds more than it declares")
    return grid


def _by_time(values: _TextValues) -> TextGrid:
    grid = TextGrid(values.number(), values.number(), [])
    grid.tiers.extend(_tier(values) for _ in range(values.count()))
    while values.ahead:
        if not 1 <= (number := values.count()) <= len(grid.tiers):
            raise ValueError(f"it has no tier {number}")
        _add_entry(grid.tiers[number - 1], values)
    # This form declares no counts, but Praat's intervals always run to the end.
    ends = [tier.intervals[-1][1] for tier in grid.tiers if tier.intervals]
    if max(ends, default=grid.end) < grid.end - 1e-6:
        raise EOFError
    return grid


def _tier(values: _Values) -> Tier:
    kind, name, _, _ = values.kind(), values.text(), values.number(), values.number()
    if kind not in ("IntervalTier", "TextTier"):
        raise ValueError(f"{kind[:40]!r} is no kind of tier")
    return Tier(name.strip(), kind == "TextTier")


def _add_entry(tier: Tier, values: _Values) -> None:
    if tier.is_points:
        values.number(), values.text()
    else:
        tier.intervals.append((values.number(), values.number(), values.text().strip()))
