"""The project as it reaches a user: its layers, wheel, notebooks and the examples in its docs."""

import ast
import graphlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from denscomp.cli import app, spread_lists
from denscomp.sound import sample_folder

ROOT = Path(__file__).parents[1]
LAYERS = ["sound", "models", "inference", "analysis", "cli"]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def imports():
    """For each module of the source, as a tuple of names, the modules that it imports."""
    paths = [path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")]
    modules = {path.relative_to(ROOT).with_suffix("").parts: path for path in paths}
    graph = {module: set() for module in modules}
    for module, path in modules.items():
        assert not re.search(r"^\s*(from|import) denscomp", path.read_text(), re.M), path
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = (*module[: -node.level], *(node.module.split(".") if node.module else ()))
                for alias in node.names:
                    choices = (*base, alias.name), (*base, alias.name, "__init__"), base
                    graph[module].add(
                        next(c for c in (*choices, (*base, "__init__")) if c in modules)
                    )
    return graph


def test_imports_run_one_way():
    graph = imports()
    assert ("inference", "solvers", "lasso") in graph
    for module, imported in graph.items():
        assert all(LAYERS.index(other[0]) <= LAYERS.index(module[0]) for other in imported), module
    graphlib.TopologicalSorter(graph).prepare()  # It raises on a circle.


def test_solvers_know_no_model_and_no_file():
    for module, imported in imports().items():
        if module[:2] == ("inference", "solvers"):
            assert {other[1] for other in imported} <= {"solvers", "runtime"}, module


def test_the_wheel_holds_all_the_source_and_data_and_runs_elsewhere(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for layer in LAYERS:
        shutil.copytree(ROOT / layer, source / layer, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE.md"):
        shutil.copy(ROOT / name, source)
    files = {path.relative_to(source) for path in source.glob("*/**/*") if path.is_file()}
    install = [
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    assert not [file for file in files if not (site / "denscomp" / file).exists()]
    program = "import denscomp.models as m; m.load_pretrained(); print(m.__file__)"
    environment = os.environ | {"PYTHONPATH": str(site)}
    assert str(site) in subprocess.check_output(
        [sys.executable, "-c", program], cwd=site, env=environment, text=True
    )


def test_the_citation_and_the_changelog_are_of_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text()
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name
)
def test_documented_commands_parse(page):
    group = typer.main.get_command(app)
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        program, name, *arguments = [*shlex.split(line, comments=True), "", ""]
        if program == "denscomp":
            arguments = spread_lists([argument for argument in arguments if argument])
            assert group.commands[name].make_context(name, arguments).params


@pytest.mark.manual
@pytest.mark.filterwarnings("ignore::denscomp.inference.ConvergenceWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_documented_examples_run(page, tmp_path, monkeypatch, sentence, at_small_size):
    shutil.copy(sentence, tmp_path / "sentence.wav")
    for name, speaker in (("corpus", "m-nsh"), ("held_out", "f-june")):
        for path in sorted((sample_folder() / speaker).glob("*.flac"))[:3]:
            (tmp_path / name).mkdir(exist_ok=True)
            shutil.copy(path, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    exec(compile("".join(blocks(page, "python")), str(page), "exec"), {"__name__": "example"})


@pytest.fixture
def at_small_size(monkeypatch, small, small_complete):
    """Give the examples a small model, and cap the work of the calls that take minutes."""
    import denscomp.analysis
    import denscomp.inference
    import denscomp.models

    def cap(module, name, **limits):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, **given: function(*args, **given | limits))

    def load_small(name="paper"):
        return small_complete if name == "complete" else small

    monkeypatch.setattr(denscomp.models, "load_pretrained", load_small)
    fit = denscomp.inference.fit

    def small_fit(audio, **given):
        sizes = {} if "start" in given else {"window_ms": 4, "n_sparse": 40, "n_density": 5}
        limits = {"steps": 5, "n_segments": 1000}
        limits |= {"marginal_steps": 2} if "marginal_steps" in given else {}
        return fit(audio, **sizes | given | limits)

    monkeypatch.setattr(denscomp.inference, "fit", small_fit)
    cap(denscomp.inference, "sample_posterior", draws=100, thin=1)
    cap(denscomp.inference, "fit_linear", steps=20, window_ms=1, n_segments=2000)
    cap(denscomp.inference, "sample_components", steps=10)
    cap(denscomp.analysis, "compare", n_segments=4, temperatures=4)
    cap(denscomp.analysis, "initialisation_study", steps=5, n_segments=1000, seeds=[0])
