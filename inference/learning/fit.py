"""From audio to a fitted model."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ...models import FittedModel, Priors, layers, paper_layer
from ...models.fitted import check_priors_apply, fingerprint, hash_of
from ...models.netcdf import library_versions
from ...models.outputs import check_apart, check_writable
from ...sound import Audio, Segments, Speakers
from ..coding.typicality import reference_quantiles
from ..runtime.threads import one_blas_thread
from .by_marginal_likelihood import learn_by_marginal_likelihood
from .corpus import Corpus, load_corpus
from .gist_pathway import calibrate_gist, start_objectives
from .parameters import check_learnable
from .phases import first_model, learn_by_map
from .settings import Settings, resolve_settings
from .trainer import Trainer


def fit(
    audio: Audio | Segments,
    *,
    priors: Priors | None = None,
    density: Callable | None = None,
    start: FittedModel | None = None,
    held_out: Audio | Segments | None = None,
    level: float | None = None,
    channel: int | None = None,
    speakers: Speakers | None = None,
    output: str | os.PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> FittedModel:
    """Learn a model: A by plain sparse coding, the gist, B given A, then A and B together.

    That is the paper's learning by MAP. With `complete=True`, `density` or `learn`, the weights are
    learned by marginal likelihood instead, until held-out sound gains no more.

    Args:
        audio: Files, folders, (samples, sample rate) pairs, or segments.
        priors: By default the paper's, or those of `start`.
        density: A density layer of your own, as for `FittedModel.with_density`. By default the
            paper's, or that of `start`.
        start: A model to go on from. It fixes the rate, window, whitening and kind of code. With
            another `n_density`, B starts afresh.
        held_out: The sound on which progress is measured. By default, a tenth of the speakers.
        level: As for `FittedModel.segments`.
        channel: As for `FittedModel.segments`.
        speakers: Who spoke in each file, as for `FittedModel.segments`.
        output: The model file to write. A checkpoint stands beside it until the fit ends, and the
            same call resumes from it.
        progress: Whether to say which speakers are held out, and show progress bars.
        **settings: Any field of `Settings`, such as `complete`, `learn`, `seed` or `freeze`.
    """
    before = start.priors if start else Priors()
    if start and density:
        start = start.with_density(density, seed=settings.get("seed", 0))
    density = None if start or density is paper_layer else density
    own_layer = bool(start.layer if start else density)
    chosen = resolve_settings(settings, start, audio, own_layer)
    if density:  # The paper's layer, with a v of the same size, gives it its first weights.
        sizes = dict(layers.adopt(density, chosen.sparse_size, {})[0].sizes)
        chosen = replace(chosen, n_density=sizes.get("v", sum(sizes.values())))
    priors = priors or before
    check_priors_apply(priors, before, own_layer=own_layer, complete=chosen.complete)
    priors = replace(priors, v=Priors().v) if own_layer else priors
    priors.check_sizes(chosen.window, chosen.sparse_size, chosen.n_density)
    priors.check_modes()
    check_learnable(chosen.learn, priors, own_layer, chosen.complete)
    if output is not None:
        check_writable(output)
    reading: dict[str, Any] = {"level": level, "channel": channel, "speakers": speakers}
    front_end = start.front_end if start else None
    corpus = load_corpus(audio, chosen, held_out=held_out, front_end=front_end, **reading)
    if progress:
        print(corpus.describe_split(), file=sys.stderr)
    if output is not None:
        check_apart(output, (r.path for r in corpus.recordings + corpus.unseen))
    options: dict[str, Any] = {"start": start, "output": output, "progress": progress}
    return fit_corpus(corpus, chosen, priors, density=density, **options)


@one_blas_thread()
def fit_corpus(
    corpus: Corpus,
    settings: Settings,
    priors: Priors,
    *,
    density: Callable | None = None,
    start: FittedModel | None = None,
    output: str | os.PathLike | None = None,
    progress: bool = False,
) -> FittedModel:
    identity = fit_identity(corpus, settings, priors, start, density)
    # Named by all that it depends on, so another fit neither resumes nor overwrites it.
    checkpoint = None if output is None else Path(f"{output}.{identity}.checkpoint")
    trainer = Trainer(settings.seed, checkpoint, progress)

    model = first_model(corpus, settings, priors, start, trainer)
    if not (model.complete or model.layer or (start and settings.learn)):
        model = learn_by_map(model, corpus, settings, trainer)
    if density:
        model = model.with_density(density, seed=settings.seed)
    if settings.marginal_steps:
        model = learn_by_marginal_likelihood(model, corpus, settings, trainer, bool(start))
    provenance = {
        "versions": library_versions(),
        "identity": identity,
        "settings": asdict(settings) | {"learn": list(settings.learn)},
        "start": start and fingerprint(start),
        "data": corpus.summary(),
    }
    if model.n_density:
        model = replace(model, gist=calibrate_gist(model, corpus.train, settings.method))
        provenance["start_objectives"] = start_objectives(model, corpus.held_out, settings.method)
    provenance["reference"] = reference_quantiles(model, corpus.held_out, settings.method)
    model = replace(model, history=trainer.history, provenance=provenance)
    if output is not None and checkpoint is not None:
        model.save(output)
        checkpoint.unlink(missing_ok=True)
    return model


def fit_identity(
    corpus: Corpus,
    settings: Settings,
    priors: Priors,
    start: FittedModel | None,
    density: Callable | None = None,
) -> str:
    """A hash of all that a fit's result depends on."""
    described = [asdict(settings), library_versions(), start and fingerprint(start)]
    data = [part.waveform for part in (corpus.train, corpus.held_out)]
    if density := density or (start.layer.function if start and start.layer else None):
        data += layers.first_values(density, settings.sparse_size, settings.seed)
    return hash_of(json.dumps(described), priors.to_json(), *data)
