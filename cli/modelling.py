"""Commands that make, apply or rank models."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Exit, Option, echo

from . import options as shared


def fit(
    audio: shared.AudioPaths,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL.nc", help="The model file.")],
    seed: shared.Seed = 0,
    steps: Annotated[
        int | None, Option(help="Minibatches for A, and for B.  [default: 2000]")
    ] = None,
    marginal_steps: Annotated[
        int | None, Option(help="The most minibatches of learning by marginal likelihood.")
    ] = None,
    complete: Annotated[
        bool, Option("--complete", help="A square A and no noise, learned by marginal likelihood.")
    ] = False,
    learn: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A prior's parameter to learn, such as v.df. Can be repeated."),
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
    start: Annotated[str | None, Option(metavar="MODEL.nc", help="A model to go on from.")] = None,
    freeze: Annotated[
        Literal["A", "B", "AB"] | None, Option(help="The start's weights that stay as they are.")
    ] = None,
    held_out: shared.HeldOut = None,
    level: shared.Level = None,
    channel: shared.Channel = None,
    speakers: shared.Speakers = None,
) -> None:
    """Learn a model from sound. A stopped fit resumes when run again."""
    from .. import inference
    from ..models import Priors

    first = shared.open_model(start) if start else None
    priors = shared.swap_priors(
        first.priors if first else Priors(), u=prior_u, v=prior_v, noise=noise
    )
    sizes = shared.given(rate=rate, window_ms=window_ms, n_sparse=n_sparse, n_density=n_density)
    learning = shared.given(
        seed=seed,
        steps=steps,
        marginal_steps=marginal_steps,
        complete=complete or None,
        learn=learn or None,
        method=method,
        init=init,
        budget=budget,
        freeze=freeze,
    )
    inference.fit(
        audio,
        priors=priors,
        start=first,
        held_out=held_out or None,
        level=level,
        channel=channel,
        speakers=speakers,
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
    model: shared.Model = "paper",
    hop_ms: Annotated[float | None, Option(help="The step.  [default: one window]")] = None,
    init: shared.Init = "gist",
    budget: shared.Budget = None,
    method: shared.Method = "auto",
    seed: shared.Seed = 0,
    gist_prior: Annotated[
        bool, Option("--gist-prior", help="Centre the prior on v at the gist's prediction.")
    ] = False,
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
    speakers: shared.Speakers = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
) -> None:
    """Write the MAP codes u and v. Finished files are skipped."""
    if output.resolve() == Path(model).resolve():
        raise BadParameter(f"{output}: the codes would overwrite the model")
    with shared.lasting_imports():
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
            speakers=speakers,
            init=init,
            budget=budget,
            method=method,
            seed=seed,
            gist_prior=gist_prior,
            keep_segments=keep_segments,
        )
    results = list(outcomes.values())
    faults = [result for result in results if result not in ("encoded", "skipped")]
    for fault in faults:
        echo(f"denscomp: {fault}", err=True)
    echo(f"{output}: {results.count('encoded')} encoded, {results.count('skipped')} already done")
    raise Exit(1 if faults else 0)


def compare(
    models: Annotated[list[str], Argument(metavar="MODEL.nc...", help="The models to rank.")],
    on: Annotated[list[Path], Option(metavar="AUDIO...", help="Held-out sound.")],
    baselines: Annotated[
        list[Path] | None,
        Option(metavar="AUDIO...", help="Training sound, to learn baselines from."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Write the table and its plot.")
    ] = None,
    segments: Annotated[
        int | None, Option(help="The segments to score.  [default: 2000, or 256 if overcomplete]")
    ] = None,
    temperatures: Annotated[
        int | None, Option(help="The annealing's length.  [default: 300]")
    ] = None,
    denoising: Annotated[
        bool | None, Option(help="Measure it too.  [default: if a model is overcomplete]")
    ] = None,
    channel: shared.Channel = None,
    speakers: shared.Speakers = None,
    seed: shared.Seed = 0,
) -> None:
    """Rank models by held-out marginal likelihood, in bits a sample over a Gaussian."""
    from .. import analysis
    from ..analysis.checks.comparison import check_comparable
    from ..analysis.checks.comparison_report import write_comparison
    from ..analysis.reports.page import Report
    from ..models.loading import load_any

    fitted = {name: load_any(name) for name in models}
    everyone = [fits[0] for fits in check_comparable(fitted).values()]
    report = Report("Models by held-out marginal likelihood", output) if output else None
    if report:
        report.about(*everyone)
    reading: dict[str, Any] = {"channel": channel, "speakers": speakers}
    recordings = everyone[0].front_end.open(on, **reading)  # Before the baselines' long fit.
    table = analysis.compare(
        fitted,
        recordings,
        baselines=analysis.fit_baselines(baselines, everyone[0], **reading) if baselines else None,
        denoising=denoising,
        seed=seed,
        **shared.given(n_segments=segments, temperatures=temperatures),
    )
    echo(str(table))
    if report:
        echo(write_comparison(report, table))
    if not baselines:
        echo("For flat sparse coding and Gaussian mixtures too, give --baselines TRAINING_AUDIO.")
