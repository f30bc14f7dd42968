"""The gist's basis lowers its objective on the sound that it can be expected to.

Whitening gives the training context the same variance in every direction, so a few components are
chosen by sparseness alone. A new speaker's context is not white, and may have less variance along
them than along random ones. So only a complete basis must also serve a new speaker.
"""

from dataclasses import replace

import numpy as np
import pytest

from denscomp.inference import Settings
from denscomp.inference.learning.corpus import load_corpus
from denscomp.inference.learning.gist_pathway import PRINCIPAL_COMPONENTS, learn_gist
from denscomp.inference.learning.trainer import Trainer
from denscomp.sound import sample_folder


@pytest.fixture(scope="module")
def settings(small_settings):
    return Settings(**small_settings)


@pytest.fixture(scope="module")
def corpus(settings):
    return load_corpus(sample_folder(), settings)


def nats_gained(train, held_out, settings, seed):
    learn_gist(train, held_out, settings, trainer := Trainer(seed, None, progress=False))
    return float(trainer.history["gist_basis"][0] - trainer.history["gist_basis"][-1])


def test_a_few_components_improve_on_other_segments_of_the_same_speakers(corpus, settings):
    held = np.random.default_rng(0).random(len(corpus.train)) < 0.25
    gains = [nats_gained(corpus.train[~held], corpus.train[held], settings, s) for s in range(4)]
    assert np.mean(gains) > 0.2


def test_a_complete_basis_improves_on_a_new_speaker(corpus, settings):
    complete = replace(settings, n_density=PRINCIPAL_COMPONENTS)
    assert nats_gained(corpus.train, corpus.held_out, complete, seed=0) > 3
