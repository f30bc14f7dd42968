"""Commands that make a model or its codes."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, echo

from . import options as shared


def fit(
    audio: shared.AudioPaths,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL.nc", help="The model file.")],
    seed: shared.Seed = 0,
    steps: Annotated[
        int | None, Option(help="Minibatches for A, and for B.  [default: 2000]")
    ] = None,
    rate: Annotated[int | None, Option(help="The sample rate in Hz.  [default: 8000]")] = None,
    window_ms: Annotated[float | None, Option(help="A segment's length.  [default: 20]")] = None,
    n_sparse: Annotated[
        int | None, Option(help="Sparse components.  [default: 2 a sample]")
    ] = None,
    n_density: Annotated[int | None, Option(help="Density components.  [default: 50]")] = None,
    method: shared.Method = "auto",
    init: shared.Init = "gist",
    budget: shared.Budget = None,
    prior_u: shared.PriorU = None,
    prior_v: shared.PriorV = None,
    noise: shared.Noise = None,
    start: Annotated[Path | None, Option(metavar="MODEL.nc", help="A model to go on from.")] = None,
    freeze: Annotated[
        Literal["A", "B", "AB"] | None, Option(help="The start's weights that stay as they are.")
    ] = None,
    held_out: shared.HeldOut = None,
    level: shared.Level = None,
    channel: shared.Channel = None,
) -> None:
    """Learn a model from sound. A stopped fit resumes when run again."""
    from .. import inference
    from ..models import Priors, load

    first = load(start) if start else None
    priors = shared.swap_priors(
        first.priors if first else Priors(), u=prior_u, v=prior_v, noise=noise
    )
    sizes = shared.given(rate=rate, window_ms=window_ms, n_sparse=n_sparse, n_density=n_density)
    learning = shared.given(
        seed=seed, steps=steps, method=method, init=init, budget=budget, freeze=freeze
    )
    inference.fit(
        audio,
        priors=priors,
        start=first,
        held_out=held_out or None,
        level=level,
        channel=channel,
        output=output,
        **sizes,
        **learning,
    )
    echo(output)


def encode(
    audio: Annotated[Path, Argument(metavar="AUDIO", help="A sound file, or a folder of them.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="CODES.nc", help="A file, or for a folder a folder.")
    ],
    model: shared.Model = None,
    hop_ms: Annotated[float | None, Option(help="The step.  [default: one window]")] = None,
    init: shared.Init = "gist",
    budget: shared.Budget = None,
    method: shared.Method = "auto",
    seed: shared.Seed = 0,
    keep_segments: Annotated[
        bool, Option("--keep-segments", help="Add the whitened segments and the weights.")
    ] = False,
    prior_u: shared.PriorU = None,
    prior_v: shared.PriorV = None,
    noise: shared.Noise = None,
    level: shared.Level = None,
    channel: shared.Channel = None,
    labels: Annotated[bool, Option(help="Attach the phone labels beside each file.")] = True,
    tier: shared.Tier = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
) -> None:
    """Write the MAP codes u and v. Finished files are skipped."""
    from ..inference import encode_files

    fitted = shared.open_model(model, u=prior_u, v=prior_v, noise=noise)
    with shared.workers(jobs, scheduler):
        outcomes = encode_files(
            fitted,
            audio,
            output,
            hop_ms=hop_ms,
            level=level,
            channel=channel,
            labels=labels,
            tier=tier,
            init=init,
            budget=budget,
            method=method,
            seed=seed,
            keep_segments=keep_segments,
        )
    results = list(outcomes.values())
    faults = [result for result in results if result not in ("encoded", "skipped")]
    for fault in faults:
        echo(f"denscomp: {fault}", err=True)
    echo(f"{output}: {results.count('encoded')} encoded, {results.count('skipped')} already done")
    raise Exit(1 if faults else 0)
