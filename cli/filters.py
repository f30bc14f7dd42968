"""The command that learns efficient codes."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option, echo

from . import options as shared


def filters(
    audio: Annotated[
        list[str],
        Argument(metavar="AUDIO...", help="One folder for each ensemble, or NAME=FOLDER."),
    ],
    output: shared.Folder,
    mix: Annotated[
        list[str] | None,
        Option(
            metavar="NAME:WEIGHT,...",
            help="A mixture. Repeat it for more.  [default: environmental:2,vocalizations:1]",
        ),
    ] = None,
    balance: Annotated[
        Literal["kind", "recording", "duration"] | None,
        Option(help="What counts alike within an ensemble.  [default: kind]"),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="One seed and one balance.")] = False,
    q: Annotated[float | None, Option(help="Fix the sources' shape.  [default: learned]")] = None,
    rate: Annotated[int | None, Option(help="The sample rate in Hz.  [default: 16000]")] = None,
    window_ms: Annotated[float | None, Option(help="A segment's length.  [default: 8]")] = None,
    steps: Annotated[int | None, Option(help="Minibatches in each fit.  [default: 8000]")] = None,
    segments: Annotated[int | None, Option(help="Segments in each fit.  [default: 100000]")] = None,
    seed: shared.Seed = 0,
    level: shared.Level = None,
    channel: shared.Channel = None,
) -> None:
    """Learn each ensemble's efficient code, and set it beside the auditory nerve's.

    The claims look for ensembles named vocalizations, environmental and speech.
    """
    ensembles = _by_name([_ensemble(text) for text in audio])
    mixtures = [_by_name([_weight(part) for part in text.split(",")]) for text in mix or []]
    from ..analysis.filters.report import report_filters

    page = report_filters(
        ensembles,
        output,
        mixtures=mixtures or None,
        seed=seed,
        level=level,
        channel=channel,
        **({"seeds": 1, "other_balances": False} if quick else {}),
        **shared.given(
            balance=balance, q=q, rate=rate, window_ms=window_ms, steps=steps, n_segments=segments
        ),
    )
    echo(page)


def _ensemble(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if name and path and not os.path.lexists(text):
        return name, Path(path).expanduser()
    return Path(os.path.abspath(text)).name, Path(text)  # noqa: PTH100 - resolve would rename links


def _weight(text: str) -> tuple[str, float]:
    name, _, weight = text.rpartition(":")
    try:
        return name.strip(), float(weight)
    except ValueError:
        raise BadParameter(f"{text!r} is not NAME:WEIGHT", param_hint="--mix") from None


def _by_name(pairs: list[tuple]) -> dict:
    names = [name for name, _ in pairs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise BadParameter(f"the name {repeated[0]!r} occurs twice; NAME=FOLDER names an ensemble")
    return dict(pairs)
