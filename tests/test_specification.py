"""Hold denscomp, and an implementation that shares no code with it, to the specification."""

import ast
import json
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special
import soundfile
import xarray as xr
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from denscomp.inference import encode, encode_files
from denscomp.models import load, load_pretrained, paper_layer
from denscomp.models.loading import PRETRAINED, pretrained_names
from denscomp.sound import InputError

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs/vectors"
PAGE = (ROOT / "docs/specification.md").read_text("utf-8")
VECTORS = json.loads((FOLDER / "vectors.json").read_text())
TOLERANCES = {
    step: (float(number), bool(in_nats))
    for step, number, in_nats in re.findall(
        r"^\| `(\w+)` \|.*\|.*\| (0|\de-\d)( nat)? \|$", PAGE, re.M
    )
}
independent, by_denscomp = (
    SimpleNamespace(**runpy.run_path(str(FOLDER / f"{name}.py")))
    for name in ("independent", "by_denscomp")
)


def assert_conforms(step, found, expected):
    tolerance, in_nats = TOLERANCES[step]
    for name, wanted in expected.items():
        wanted, value = np.asarray(wanted), np.asarray(found[name])
        assert value.shape == wanted.shape, name
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(value, wanted, name)
        elif in_nats:
            assert np.abs(value - wanted).max() <= tolerance, name
        else:
            assert np.linalg.norm(value - wanted) <= tolerance * np.linalg.norm(wanted), name


@pytest.mark.parametrize("implementation", [independent, by_denscomp], ids=["independent", "ours"])
@pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: case["step"])
def test_a_vector(implementation, case):
    inputs = {k: np.array(v) if isinstance(v, list) else v for k, v in case["inputs"].items()}
    if "model" in inputs:
        inputs["model"] = implementation.read_model(FOLDER / inputs["model"])
    assert_conforms(case["step"], getattr(implementation, case["step"])(**inputs), case["outputs"])


def test_the_vectors_are_those_of_the_page():
    assert f"\nVersion {VECTORS['version']}\n" in PAGE
    assert {case["step"] for case in VECTORS["cases"]} == set(TOLERANCES)


def test_the_independent_implementation_is_independent():
    nodes = list(ast.walk(ast.parse((FOLDER / "independent.py").read_text())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert set(names) - sys.stdlib_module_names == {"numpy", "scipy", "h5py"}


def test_the_published_digests_are_those_of_the_files():
    published = dict(re.findall(r"^\| `([\w-]+)` \| `([0-9a-f]{16})` \|$", PAGE, re.M))
    ours = {name: load_pretrained(name).digest for name in pretrained_names()}
    assert published == ours, "run `make digests`"
    for name, digest in published.items():
        assert independent.digest(independent.read_model(PRETRAINED / f"{name}.nc")) == {
            "digest": digest
        }


def test_the_digest_of_a_user_s_layer_and_of_format_1(tmp_path):
    own = load(FOLDER / "complete.nc").with_density(lambda n: 2 * paper_layer(n, 3))
    own.save(tmp_path / "own.nc")
    old = ROOT / "tests/data/format1_model.nc"
    for model, path in ((own, tmp_path / "own.nc"), (load(old), old)):
        assert independent.digest(independent.read_model(path))["digest"] == model.digest


@pytest.mark.parametrize("rate", [8000, 8001, 11025, 16000, 22050, 32000, 44100, 48000, 96000])
def test_our_resampler_has_the_stated_response(rate):
    click = np.eye(1, 2 * rate, rate)[0]
    answer = by_denscomp.band_limit(click, rate, 8000)["samples"]
    response = np.fft.rfft(np.roll(answer, -8000)) * rate / 8000
    stated = scipy.special.erfc((np.linspace(0, 1, len(response)) - 0.9557) / (2**0.5 * 0.0101)) / 2
    assert np.abs(response - stated).max() <= 0.01


@settings(max_examples=100)
@given(
    runs=st.lists(st.tuples(st.sampled_from([0, 0.5, -1, None]), st.integers(1, 40)), min_size=1),
    seed=st.integers(0, 9),
)
def test_both_find_the_same_extent(runs, seed):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(size=n) if value is None else np.full(n, value, float) for value, n in runs]
    try:
        ours = by_denscomp.extent(np.concatenate(parts), 300)
    except InputError:
        assume(False)
    assert independent.extent(np.concatenate(parts), 300) == pytest.approx(ours)


@settings(max_examples=100)
@given(
    parts=st.lists(st.tuples(st.sampled_from([0, 0.01, 0.1, 1]), st.integers(2, 200)), min_size=1),
    seed=st.integers(0, 9),
)
def test_both_find_the_same_level(parts, seed):
    rng = np.random.default_rng(seed)
    samples = np.concatenate([size * rng.normal(size=count) for size, count in parts])
    assert_conforms("level", independent.level(samples, 200), by_denscomp.level(samples, 200))


@pytest.mark.parametrize("name", ["paper", "complete"])
def test_both_agree_on_real_speech(name, sentence):
    ours, theirs = load_pretrained(name), independent.read_model(PRETRAINED / f"{name}.nc")
    samples, rate = soundfile.read(sentence, 16000)
    expected = by_denscomp.sound(ours, samples, rate, 160)
    assert_conforms("sound", independent.sound(theirs, samples, rate, 160), expected)

    segments = ours.segments(samples, rate)[30::20]
    context, x = segments.context.astype(float), segments.x.astype(float)
    assert_conforms("gist", independent.gist(theirs, context), by_denscomp.gist(ours, context))
    v = encode(ours, segments, sparse=False).v.values.astype(float)
    objective = {"objective": independent.objective_v(theirs, x, v)}
    assert_conforms("map_v", independent.map_v(theirs, x), objective)


def test_the_page_names_all_that_the_files_hold(sentence, tmp_path):
    model = load(FOLDER / "overcomplete.nc")
    encode_files(model, sentence, tmp_path / "codes.nc", hop_ms=500, keep_segments=True)
    tree = xr.load_datatree(FOLDER / "overcomplete.nc")
    for heading, groups in (
        ("Model files", [tree.dataset, tree["gist"].dataset]),
        ("Codes files", [xr.load_dataset(tmp_path / "codes.nc")]),
    ):
        section = PAGE.split(f"### {heading}")[1].split("\n### ")[0]
        held = {name for group in groups for name in (*group.variables, *group.attrs)}
        assert held <= set(re.findall(r"`(\w+)`", section))
