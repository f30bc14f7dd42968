"""The time and memory of each command and public function, on short and long sound.

Commands are timed as whole processes, with compiled code cached. Long recordings are made by
repeating the speech given.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import soundfile
from common import arguments, table, timed

from denscomp import analysis
from denscomp.inference import denoise, encode, initial_values
from denscomp.models import load, load_pretrained
from denscomp.sound.files import find_audio

COMMAND = str(Path(sys.executable).with_name("denscomp"))
# Started from a small process, since a child's peak memory begins at its parent's.
MEASURE = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def command(name: str, *words: object) -> list[str]:
    call = [sys.executable, "-c", MEASURE, COMMAND, *map(str, words)]
    peak, seconds = timed(lambda: int(subprocess.check_output(call)))
    return [name, f"{seconds:.2f}", f"{peak / (2**20 if sys.platform == 'darwin' else 2**10):.0f}"]


def repeated(speech: Path, seconds: float, target: Path) -> Path:
    files = [file.path for file in find_audio([speech])]
    with soundfile.SoundFile(target, "w", soundfile.info(files[0]).samplerate, 1) as out:
        for path in cycle(files):
            out.write(soundfile.read(path)[0][: round(seconds * out.samplerate) - out.frames])
            if out.frames >= seconds * out.samplerate:
                break
    return target


def commands(speech: Path) -> Iterator[list[str]]:
    files = {s: repeated(speech, s, Path(f"{s}.wav")) for s in (1, 4, 3600, 36000)}
    yield command("`--help`", "--help")
    command("fills the cache", "encode", files[1], "-o", "first.nc")
    yield command("`encode`, 1 s", "encode", files[1], "-o", "1.nc")
    yield command("`encode`, a sentence of 4 s", "encode", files[4], "-o", "4.nc")
    for hours in (1, 10):
        audio = files[3600 * hours]
        yield command(
            f"`encode --hop-ms 200`, {hours} h in one file",
            "encode",
            audio,
            "-o",
            "h.nc",
            "--hop-ms",
            200,
        )
    for hours in (1, 10):
        yield command(
            f"`fit --steps 50`, {hours} h in one file",
            "fit",
            files[3600 * hours],
            "-o",
            "m.nc",
            "--steps",
            50,
        )
    wide = ["--rate", 16000, "--n-density", 100, "--steps", 100]
    yield command(
        "`fit --steps 100`, 16 kHz, 100 density components", "fit", speech, "-o", "wide.nc", *wide
    )


def functions(speech: Path) -> Iterator[list[str]]:
    short, long = (repeated(speech, seconds, Path(f"f{seconds}.wav")) for seconds in (1, 60))
    paper = load_pretrained()
    models = {"paper": paper} | ({"16 kHz": load("wide.nc")} if Path("wide.nc").exists() else {})
    for label, model in models.items():
        calls = {
            "model.segments": lambda m, _, path: m.segments(path),
            "initial_values": lambda m, s, _: initial_values(m, s),
            "encode(sparse=False)": lambda m, s, _: encode(m, s, sparse=False),
            "encode": lambda m, s, _: encode(m, s),
            "typicality": lambda m, s, _: analysis.typicality(m, s),
        }
        for name, call in calls.items():
            inputs = [(model, model.segments(path), path) for path in (short, short, long)]
            seconds = [timed(lambda call=call, given=given: call(*given))[1] for given in inputs]
            yield [f"`{name}`, {label}", *(f"{s:.3f}" for s in seconds)]
    segments = paper.segments(short)
    seconds = [timed(lambda: denoise(paper, segments, 0.01))[1] for _ in range(2)]
    yield ["`denoise`, paper", *(f"{s:.3f}" for s in seconds), ""]


def main() -> None:
    speech = arguments(__doc__, "test").test.resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        table(["Command", "Seconds", "Peak MiB"], commands(speech))
        table(["Function", "First call, s", "1 s of sound", "1 min of sound"], functions(speech))


if __name__ == "__main__":
    main()
