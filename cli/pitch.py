"""The command that tests a model on pitch phenomena."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from . import options as shared


def pitch(
    audio: shared.AudioPaths,
    on: Annotated[
        list[Path],
        Option(
            metavar="AUDIO",
            help="Other speakers to score on, against STEM.f0.csv if it is there. Can be repeated.",
        ),
    ],
    output: shared.Folder,
    model: shared.Model = "paper",
    seed: shared.Seed = 0,
    channel: shared.Channel = None,
) -> None:
    """Read f0 from a model's code of speech, and test it on the classic pitch stimuli."""
    from ..analysis.pitch.report import pitch_report

    fitted = shared.open_model(model)
    echo(pitch_report(fitted, audio, on, output, channel=channel, seed=seed))
