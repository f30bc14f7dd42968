"""What the benchmarks share."""

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from denscomp.models import FittedModel
from denscomp.sound import Segments


def arguments(
    doc: str | None, *folders: str, parts: Sequence[str] = (), models: bool = False
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=doc)
    for folder in folders:
        parser.add_argument(folder, type=Path, help=f"a folder of {folder} speech")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    if models:
        parser.add_argument("--models", nargs="+", default=[], help="model files to add")
    return parser.parse_args()


def draw(model: FittedModel, folder: Path, count: int) -> Segments:
    segments = model.front_end.draw(model.front_end.open(folder), count)
    return segments[~segments.silent]


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def row(work: str, peer: str, unit: str, ours: float, theirs: float, notes: str) -> list[str]:
    own, other = (f"{float(format(rate, '.3g')):,g}" for rate in (ours, theirs))
    return [work, peer, f"{own} {unit}", other, f"{ours / theirs:.1f}×", notes]
