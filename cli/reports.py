"""Commands that write a report."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option, echo

from . import interrupts
from . import options as shared


def reproduce(
    output: shared.Folder,
    audio: Annotated[
        list[Path] | None,
        Argument(metavar="[AUDIO...]", help="Speech.  [default: the sample that ships]"),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="MODEL.nc", help="Analyse this model, and share its A.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Shorter fits and fewer of them.")] = False,
    full: Annotated[bool, Option("--full", help="Three seeds, every budget and control.")] = False,
    corpus: Annotated[
        Literal["voicebank", "librispeech"] | None,
        Option(help="Fetch and use VoiceBank (dry speech, 2.6 GB) or LibriSpeech (338 MB)."),
    ] = None,
    labelled: Annotated[
        list[Path] | None, Option(help="Speech with phone labels beside it, for figure 3.")
    ] = None,
    held_out: shared.HeldOut = None,
    method: shared.Method = "auto",
    seed: shared.Seed = 0,
    steps: Annotated[int | None, Option(help="Minibatches in each phase of each fit.")] = None,
    channel: shared.Channel = None,
    speakers: shared.Speakers = None,
    tier: shared.Tier = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
) -> None:
    """Replicate the paper's figures and claims. A stopped study resumes when run again."""
    if quick and full:
        raise BadParameter("choose one of --quick and --full")
    if audio and corpus:
        raise BadParameter("give either AUDIO or --corpus")
    from .. import analysis
    from ..sound.corpora import fetch_librispeech, fetch_voicebank

    fitted = shared.open_model(model) if model else None
    if corpus:
        with interrupts.unwinding():
            train, *others = fetch_voicebank() if corpus == "voicebank" else [fetch_librispeech()]
        audio, held_out = [train], held_out or others
    with shared.workers(jobs, scheduler):
        page = analysis.reproduce(
            audio or None,
            output,
            model=fitted,
            extent="quick" if quick else "full" if full else "default",
            labelled=labelled or None,
            held_out=held_out or None,
            channel=channel,
            speakers=speakers,
            tier=tier,
            **shared.given(method=method, seed=seed, steps=steps),
        )
    echo(page)


def diagnose(
    audio: shared.AudioPaths,
    output: shared.Folder,
    model: shared.Model = "paper",
    segments: Annotated[
        int | None, Option(help="From quiet to loud.  [default: 256, or 32 if overcomplete]")
    ] = None,
    draws: Annotated[int | None, Option(help="For each of four chains.  [default: 1000]")] = None,
    heavy_tails: Annotated[bool, Option(help="Study the starts under a Student-t too.")] = True,
    prior_u: shared.PriorU = None,
    prior_v: shared.PriorV = None,
    noise: shared.Noise = None,
    level: shared.Level = None,
    channel: shared.Channel = None,
    seed: shared.Seed = 0,
) -> None:
    """Hold the MAP code against the full posterior."""
    from .. import analysis

    page = analysis.diagnose(
        shared.open_model(model, u=prior_u, v=prior_v, noise=noise),
        audio,
        output,
        heavy_tails=heavy_tails,
        level=level,
        channel=channel,
        seed=seed,
        **shared.given(n_segments=segments, draws=draws),
    )
    echo(page)
