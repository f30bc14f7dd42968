"""`denscomp reproduce`: its report, and runs that take up an earlier one."""

import json
import shutil

import numpy as np
import pytest

from denscomp.cli import app
from denscomp.models import load


@pytest.fixture(scope="module", autouse=True)
def keep_compiled_code():
    """A study drops it to save memory, and every later test would compile again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jax.clear_caches", lambda: None)
        yield


@pytest.fixture(scope="module")
def whole(small, sentence, tmp_path_factory):
    """A folder with speech under awkward names, a model, and their report."""
    folder = tmp_path_factory.mktemp("whole")
    for index, source in enumerate(sorted(sentence.parent.glob("*.flac"))[:4]):
        target = folder / f"in/<b>{index % 2}/<script>{index}.flac"
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
        labels = source.with_suffix(".lab").read_text().replace(" a\n", " $<i>\\x$\n")
        target.with_suffix(".lab").write_text(labels)
    small.save(folder / "small.nc")
    app(arguments(folder, folder / "out"), standalone_mode=False)
    return folder


@pytest.fixture
def blank_figures(monkeypatch):
    """Drawing takes half of a run, and `whole` has done it."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.setattr("denscomp.analysis.plots.code_plots.animate_trajectory", lambda *_: b"")


def arguments(folder, out):
    options = ["--quick", "--steps", 10, "--model", folder / "small.nc", "-o", out]
    return ["reproduce", *map(str, [folder / "in", *options])]


def results_in(out):
    return json.loads((out / "results.json").read_text())


def test_the_report_is_whole(whole, small):
    out = whole / "out"
    page, results = (out / "report.html").read_text(), results_in(out)
    figures = [out / f"figure{n}.{suffix}" for n in "1234" for suffix in ("png", "pdf")]
    assert all(figure.stat().st_size > 5000 for figure in figures)
    assert page.count('<td class="verdict') == len(results["claims"]) == 16
    assert results["model_digests"] == [small.digest]
    assert small.digest in page
    assert page.count("<li>") == 5
    assert [claim["verdict"] for claim in results["claims"][1:5]] == ["not tested"] * 4
    assert not any(text in page for text in ("<script>", "<i>", "<b>", 'src="http', 'src="figure'))
    assert all(text in page for text in ("TIMIT", "left out", "<audio"))
    np.testing.assert_array_equal(load(out / "model.nc").B, small.B)


@pytest.mark.usefixtures("blank_figures")
def test_only_a_missing_fit_is_learned_again_and_labels_are_optional(run, whole, tmp_path):
    shutil.copytree(whole, tmp_path, ignore=shutil.ignore_patterns("*.lab"), dirs_exist_ok=True)
    out = tmp_path / "out"
    kept = {path: path.stat().st_mtime_ns for path in (out / "fits").iterdir()}
    next(iter(kept)).unlink()
    assert run(*arguments(tmp_path, out))[0] is None
    assert [path.stat().st_mtime_ns == at for path, at in kept.items()] == [False] + [True] * 6
    assert results_in(out)["study"] == results_in(whole / "out")["study"]
    assert "coloured by time" in (out / "report.html").read_text()


@pytest.mark.usefixtures("blank_figures")
def test_a_stopped_study_resumes_to_the_same_report(run, stop_at_random_moments, whole, tmp_path):
    command, kept = arguments(whole, tmp_path), {}
    for _ in stop_at_random_moments(command, tmp_path / "fits", 0.5):
        for path in (tmp_path / "fits").glob("*.nc"):
            np.testing.assert_array_equal(load(path).B, load(whole / "out/fits" / path.name).B)
            kept.setdefault(path, path.stat().st_mtime_ns)
    assert run(*command)[0] is None
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    assert results_in(tmp_path) == results_in(whole / "out")
