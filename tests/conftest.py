import numpy as np
import pytest
from hypothesis import settings

from denscomp.inference import fit
from denscomp.models import load_pretrained
from denscomp.sound import sample_folder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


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
def small(small_settings):
    """A model of 32 samples, learned from the sample of speech."""
    return fit(sample_folder(), progress=False, **small_settings)
