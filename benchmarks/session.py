"""What a researcher waits for, each in a fresh process with no compiled code to start from."""

import os
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from common import arguments, table, timed


def three_priors(train: Path, test: Path, folder: Path) -> str:
    import numpyro.distributions as dist

    from denscomp.analysis import compare, plot_comparison
    from denscomp.inference import fit
    from denscomp.models import load_pretrained

    base = load_pretrained("complete")
    priors = {"Laplace": dist.Laplace(), "Gaussian u": dist.Normal(), "Student": dist.StudentT(5.0)}
    models = {
        name: fit(train, start=base.with_priors(u=u), progress=False) for name, u in priors.items()
    }
    ranking = compare(models, test)
    plot_comparison(ranking).savefig(folder / "ranking.png")
    for index, model in enumerate(models.values()):
        model.save(folder / f"{index}.nc")
    pair = ranking.sel(model="Gaussian u", other="Laplace")
    return f"{pair.difference:+.3f} ± {pair.difference_error:.3f}, resolved: {pair.resolved.item()}"


def compare(train: Path, test: Path, folder: Path) -> str:
    return command("compare", *sorted(folder.glob("?.nc")), "--on", test)


def diagnose(train: Path, test: Path, folder: Path) -> str:
    return command("diagnose", test, "--model", "complete", "--segments", 256, "-o", folder / "out")


def thirty_variants(train: Path, test: Path, folder: Path) -> str:
    import numpyro.distributions as dist
    import psutil
    from common import draw

    from denscomp.inference import encode, log_marginal_likelihood, sample_posterior
    from denscomp.models import load_pretrained

    base, sizes = load_pretrained("complete"), []
    segments = draw(base, test, 128)
    for index in range(30):
        model = base.with_priors(v=dist.StudentT(4.0 + index))
        encode(model, segments[index:])
        log_marginal_likelihood(model, segments[index:])
        sample_posterior(model, segments[: 8 - index % 4], progress=False)
        sizes.append(psutil.Process().memory_info().rss)
    last, most = (size / sizes[0] - 1 for size in (sizes[-1], max(sizes)))
    return f"memory grew {last:.0%} after the first, and at most {most:.0%}"


def command(*words: object) -> str:
    from denscomp.cli import main

    sys.argv = ["denscomp", *map(str, words)]
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            raise
    return ""


def measured(task: str, *given: Path) -> tuple[str, float]:
    return TASKS[task](*given), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


TASKS = {task.__name__: task for task in (three_priors, compare, diagnose, thirty_variants)}


def main() -> None:
    options, rows = arguments(__doc__, "train", "test", parts=list(TASKS)), []
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    with tempfile.TemporaryDirectory() as folder:
        for task in options.only:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                job = pool.submit(measured, task, options.train, options.test, Path(folder))
                (note, memory), seconds = timed(job.result)
            rows.append([task.replace("_", " "), f"{seconds:.0f}", f"{memory:.2f}", note])
    table(["Task", "Seconds", "Peak GB", ""], rows)


if __name__ == "__main__":
    main()
