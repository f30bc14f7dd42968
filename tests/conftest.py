import gc
import logging
import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import jax
import matplotlib
import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

from denscomp.cli import main
from denscomp.inference import fit
from denscomp.inference.runtime.jax_cache import seal_jax_cache
from denscomp.models import FittedModel, Priors, load, load_pretrained
from denscomp.models.gist import Gist
from denscomp.sound import FrontEnd, sample_folder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")
matplotlib.use("agg")

# Most of the tests' time would go to compiling. XLA reads these at the first computation, here and
# in the processes that tests start. `make test-slow` sets none, and so compiles as users do.
QUICK_COMPILATION = [
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
]
if jax.__version_info__ < (0, 11):  # JAX 0.12 no longer knows it, and an unknown flag is fatal.
    QUICK_COMPILATION.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILATION))


def pytest_collection_finish():
    """Tracing makes many objects, and each full collection would scan all the modules again."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


@pytest.fixture(scope="session", autouse=True)
def compiled_code_cache(request):
    """Tests and the processes that they start share compiled code, apart from the user's own."""
    options = {
        "jax_compilation_cache_dir": str(request.config.cache.mkdir("compiled")),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in options.items():
            jax.config.update(name, value)
            patch.setenv(name.upper(), str(value))
        seal_jax_cache()
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def pretrained():
    return load_pretrained()


@pytest.fixture(scope="session")
def sentence():
    """A file of real speech, with phone labels beside it."""
    return sorted((sample_folder() / "m-nsh").glob("*.flac"))[0]


@pytest.fixture(scope="session")
def small_settings():
    return {"window_ms": 4, "n_sparse": 40, "n_density": 5, "steps": 100, "n_segments": 4000}


@pytest.fixture(scope="session")
def shared_fit(tmp_path_factory, worker_id):
    """Fit once for all the workers of a run."""
    own = tmp_path_factory.getbasetemp()
    folder = own if worker_id == "master" else own.parent

    def get(name, audio, **options):
        with FileLock(folder / f"{name}.lock"):
            if not (folder / name).exists():
                fit(audio, output=folder / name, progress=False, **options)
        return load(folder / name)

    return get


@pytest.fixture(scope="session")
def small(shared_fit, small_settings):
    """A model of 32 samples, learned from the sample of speech."""
    return shared_fit("small.nc", sample_folder(), **small_settings)


@pytest.fixture(scope="session")
def small_corpus(small):
    """Segments of the sample to learn from, and others of the same speakers to hold out."""
    recordings = small.front_end.open(sample_folder())
    held_out = recordings[::5]
    train = [recording for index, recording in enumerate(recordings) if index % 5]
    parts = small.front_end.draw(train, 20_000), small.front_end.draw(held_out, 512)
    return [part[~part.silent] for part in parts]


@pytest.fixture(scope="session")
def small_complete(shared_fit, small_corpus):
    train, held_out = small_corpus
    return shared_fit("complete.nc", train, held_out=held_out, complete=True, n_density=5)


@pytest.fixture(scope="session")
def as_segments():
    """Segments at 8 kHz whose waveforms are the rows of a matrix."""

    def cut(x):
        front_end = FrontEnd.create(8000, x.shape[1] / 8)
        segments = front_end.segments((np.cos(np.arange(x.size)), 8000), level=1)
        return replace(segments, waveform=x.astype("f4"))

    return cut


@pytest.fixture(scope="session")
def made_up():
    """A model at 8 kHz with given weights, no whitening, and a gist that knows nothing."""

    def make(A, B, offset=None):
        front_end, size = FrontEnd.create(8000, len(A) / 8), B.shape[1]
        features = front_end.context_frames * len(front_end.mel_filters)
        zeros = np.zeros(features), np.zeros((features, 1)), np.zeros(1)
        gist = (*zeros, np.ones((1, size)), np.zeros((size, size)), np.zeros(size), np.ones(size))
        weights = A, B, np.zeros(len(B)) if offset is None else offset
        return FittedModel(
            *map(np.float32, weights), Priors(), front_end, Gist(*map(np.float32, gist))
        )

    return make


@pytest.fixture
def run(monkeypatch, capsys):
    """Run a command in this process. Return its error, or None, and what it printed."""

    def run(*arguments):
        # Each run adds a handler, which would outlive its stream.
        monkeypatch.setattr(logging.getLogger("denscomp"), "handlers", [])
        monkeypatch.setattr(sys, "argv", ["denscomp", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or None, capsys.readouterr()

    return run


@pytest.fixture
def model_file(small, tmp_path):
    small.save(tmp_path / "small.nc")
    return tmp_path / "small.nc"


@pytest.fixture
def stop_at_random_moments():
    """Run a command again and again. Stop each run some time after it first writes, and yield."""
    if os.name != "posix":
        pytest.skip("signals")

    def listing(folder):  # Unlike `rglob`, `walk` passes over what vanishes meanwhile.
        return {(root, name) for root, inner, files in os.walk(folder) for name in inner + files}

    def stop_each(arguments, folder, longest_wait):
        # A background job ignores Ctrl-C, and its children would too.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        command = [Path(sys.executable).with_name("denscomp"), *map(str, arguments)]
        rng, stopped = random.Random(0), 0
        for stop in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
            before = listing(folder)
            with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
                while listing(folder) <= before and process.poll() is None:
                    time.sleep(0.001)
                time.sleep(rng.uniform(0, longest_wait))
                process.send_signal(stop)
                errors = process.communicate()[1].decode()
            assert "Traceback" not in errors, errors
            assert process.returncode in (0, -stop), errors
            stopped += process.returncode != 0
            yield
        assert stopped

    return stop_each
