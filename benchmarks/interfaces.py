"""The time and memory of each command and public function, on short and long sound.

Commands are timed as whole processes, with compiled code cached. Long recordings are made by
repeating the speech given. `scale` writes 5 GB of temporary files.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import jax
import numpy as np
import soundfile
from common import arguments, draw, table, timed

from denscomp import analysis, inference, sound
from denscomp.inference.coding.optima import solve_u, solve_v
from denscomp.inference.coding.starts import initial_v
from denscomp.models import FittedModel, load_pretrained
from denscomp.sound.files import find_audio

COMMAND = str(Path(sys.executable).with_name("denscomp"))
# Started from a small process, since a child's peak memory begins at its parent's.
MEASURE = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
HOUR = 3600
SENTENCE = 4


def command(line: str) -> str:
    """The seconds and the peak memory of one run, whose output is then removed."""
    call = [sys.executable, "-c", MEASURE, COMMAND, *line.split()]
    peak, seconds = timed(lambda: int(subprocess.check_output(call)))
    shutil.rmtree("out", ignore_errors=True)
    return f"{seconds:.3g} s, {peak / (2**20 if sys.platform == 'darwin' else 2**10):,.0f} MiB"


def recording(speech: Path, seconds: int) -> Path:
    files, target = [file.path for file in find_audio([speech])], Path(f"{seconds}.wav")
    if not target.exists():
        with soundfile.SoundFile(target, "w", soundfile.info(files[0]).samplerate, 1) as out:
            for path in cycle(files):
                out.write(soundfile.read(path)[0][: seconds * out.samplerate - out.frames])
                if out.frames == seconds * out.samplerate:
                    break
    return target


def sentences(speech: Path, seconds: int) -> Path:
    """The same sound in one folder of short files."""
    folder = Path(f"{seconds}s")
    folder.mkdir(exist_ok=True)
    with soundfile.SoundFile(recording(speech, seconds)) as whole:
        for index, block in enumerate(whole.blocks(SENTENCE * whole.samplerate)):
            soundfile.write(folder / f"{index}.wav", block, whole.samplerate)
    return folder


def scale(speech: Path) -> Iterator[list[str]]:
    command(f"fit {recording(speech, 60)} -o out/model.nc --steps 1")
    command(f"encode {recording(speech, 1)} -o out/codes.nc")
    for label, make in (("one file", recording), (f"files of {SENTENCE} s", sentences)):
        sounds = [make(speech, hours * HOUR) for hours in (1, 10)]
        for name in ("encode", "fit --steps 50"):
            yield [f"`{name}`, {label}", *(command(f"{name} {s} -o out/result") for s in sounds)]


def commands(speech: Path) -> Iterator[list[str]]:
    """Each is run on the short sound twice, so that its compiled code is cached."""
    sentence, second, hour = (recording(speech, s) for s in (SENTENCE, 1, HOUR))
    yield ["`--help`", command("--help"), ""]
    command(f"encode {second} -o out/result")
    yield [f"`encode`, {SENTENCE} s", command(f"encode {sentence} -o out/result"), ""]
    for name, options in {
        "encode": "{}",
        "fit": "{}",
        "reproduce --quick": "{}",
        "diagnose --segments 2": "{}",
        "compare paper --segments 32": "--on {}",
        "filters --quick": "{}",
        "pitch": f"{{}} --on {sentence}",
    }.items():
        output = "" if name.startswith("compare") else "-o out/result"
        # A readout needs more than one utterance.
        short = sentences(speech, 3 * SENTENCE) if name == "pitch" else second
        runs = [command(f"{name} {options.format(s)} {output}") for s in (short, short, hour)]
        yield [f"`{name}`", *runs[1:]]


def functions(speech: Path) -> Iterator[list[str]]:
    """Slow ones get less than an hour. Samplers are timed against their peer."""
    sizes = {"rate": 16000, "n_density": 100, "steps": 200}
    models = load_pretrained(), inference.fit(speech, progress=False, **sizes)
    second, minute, hour = (recording(speech, s) for s in (1, 60, HOUR))
    quiet = {"progress": False}

    def on_segments(function: Callable, most: int | None = None, **options: object) -> Callable:
        return lambda model, path: function(model, model.segments(path)[:most], **options)

    calls = {
        "model.segments": (FittedModel.segments, hour),
        "initial_values": (on_segments(inference.initial_values), hour),
        "encode(sparse=False)": (partial(inference.encode, sparse=False), hour),
        "encode": (inference.encode, hour),
        "typicality": (analysis.typicality, hour),
        "reconstruct": (analysis.reconstruct, minute),
        "speech_modulation": (on_segments(lambda _, s: analysis.speech_modulation(s)), minute),
        "track_f0": (lambda model, path: sound.track_f0(path, rate=model.rate), minute),
        "sample_components": (partial(inference.sample_components, **quiet), None),
        "denoise": (on_segments(inference.denoise), None),
        "gap_coverage": (on_segments(analysis.gap_coverage), None),
        "log_marginal_likelihood": (
            on_segments(inference.log_marginal_likelihood, 8, **quiet),
            None,
        ),
        "pitch_units": (lambda model, _: analysis.pitch_units(model), None),
    }
    for name, (call, long) in calls.items():
        cells = []
        for model in models:
            times = [timed(partial(call, model, p))[1] for p in (second, second, long) if p]
            cells.append(" / ".join(f"{seconds:.2g}" for seconds in times))
        yield [f"`{name}`", {hour: "1 h", minute: "1 min", None: ""}[long], *cells]


def profile(speech: Path) -> Iterator[list[str]]:
    """Where `encode` spends its time, and what v's matrix products alone would take."""
    model = load_pretrained()
    segments = draw(model, speech, 4096)
    given, rng = (model.joint, segments.x), np.random.default_rng(0)
    start, codes = initial_v(model, segments, "gist", rng), inference.encode(model, segments)
    steps = int(codes.steps_v.min())

    @jax.jit
    def products(x: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, steps, lambda _, p: p @ model.B @ model.B.T / 100, x @ model.A)

    for name, call in {
        "The gist start": lambda: initial_v(model, segments, "gist", rng),
        "v": lambda: solve_v(*given, start),
        "v's products alone": lambda: products(segments.x).block_until_ready(),
        "u": lambda: solve_u(*given, codes.v.values),
        "`encode(sparse=False)`": lambda: inference.encode(model, segments, sparse=False),
        "`encode`": lambda: inference.encode(model, segments),
    }.items():
        yield [name, f"{1e6 * min(timed(call)[1] for _ in range(6)) / len(segments):.1f}"]


def main() -> None:
    tables = {
        profile: ["Stage", "µs a segment"],
        scale: ["Command", "1 h", "10 h"],
        commands: ["Command", "1 s", "1 h"],
        functions: ["Function", "Long", "Paper size: first call / 1 s / long", "16 kHz, 100"],
    }
    options = arguments(__doc__, "test", parts=[part.__name__ for part in tables])
    speech = options.test.resolve()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part, header in tables.items():
            if part.__name__ in options.only:
                table(header, part(speech))


if __name__ == "__main__":
    main()
