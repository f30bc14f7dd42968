"""`denscomp filters`, from folders of synthetic sound to its report."""

import json

import numpy as np
import pytest
import soundfile
import typer
from typer.testing import CliRunner

from denscomp.analysis.filters.study import study_filters
from denscomp.cli.filters import filters
from denscomp.models.linear_fitted import load_linear
from denscomp.sound import InputError, memory

RATE = 8000
SMALL = ["--rate=8000", "--window-ms=3", "--steps=600", "--segments=4000"]


def run(*arguments):
    app = typer.Typer()
    app.command()(filters)
    return CliRunner().invoke(app, [*map(str, arguments), *SMALL], catch_exceptions=False)


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    """Steady tones stand for calls, and clicks for the environment."""
    folder, rng = tmp_path_factory.mktemp("sounds"), np.random.default_rng(0)
    tones = np.sin(np.cumsum(np.repeat(rng.uniform(0, np.pi, 400), 80)))
    clicks = rng.standard_normal(len(tones)) * (rng.random(len(tones)) < 0.1)
    for name, samples in {"vocalisations": tones, "clicks": clicks}.items():
        (folder / name).mkdir()
        noisy = samples + 0.02 * rng.standard_normal(len(samples))
        soundfile.write(folder / name / "sound.wav", 0.1 * noisy, RATE)
    return folder


def test_the_report_finds_the_codes_of_tones_and_clicks(sounds, tmp_path):
    odd = r"../<b>$\x$"
    clicks = sounds / "clicks"
    outcome = run(
        sounds / "vocalisations",
        f"{odd}={clicks}",
        f"--mix={odd}:1,vocalisations:3",
        "-o",
        tmp_path,
    )
    assert outcome.stdout.strip() == str(tmp_path / "report.html")
    assert "<b>" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    results = json.loads((tmp_path / "results.json").read_text())
    assert len(results["model_digests"]) == 3
    verdicts = [claim["verdict"] for claim in results["claims"]]
    assert verdicts[:5] == ["reproduced"] + ["not tested"] * 4
    widths = {name: np.median(t["duration"]) for name, t in results["tuning"]["filters"].items()}
    # The band limit makes a click ring: without it the ratio would be over 4.
    assert widths[odd] < widths["vocalisations"] / 3
    assert results["ensembles"]["mixture"]["weights"] == {odd: 1, "vocalisations": 3}
    assert len({(run["balance"], run["seed"]) for run in results["runs"]}) == 5
    assert load_linear(tmp_path / results["ensembles"][odd]["file"]).A.shape == (24, 24)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--mix=rain:1", "'rain' is not an ensemble; mix from clicks"),
        ("--mix=clicks:-1", "positive weights"),
        ("absent", "absent: no such file or folder"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(sounds, tmp_path, extra, message):
    with pytest.raises(InputError, match=message):
        run(sounds / "clicks", extra, "-o", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("extra", "message"), [("--mix=clicks", "not NAME:WEIGHT"), ("other/clicks", "occurs twice")]
)
def test_malformed_arguments_are_usage_errors(sounds, tmp_path, extra, message):
    outcome = run(sounds / "clicks", extra, "-o", tmp_path)
    assert outcome.exit_code == 2
    assert message in outcome.output


def test_the_model_of_an_ensemble_that_is_gone_goes_too(sounds, tmp_path):
    for name in ("rain", "hail"):
        run(f"{name}={sounds / 'clicks'}", "--quick", "-o", tmp_path)
    assert [path.name for path in tmp_path.glob("*.nc")] == ["model_1_hail.nc"]


@pytest.mark.parametrize("options", [{"n_segments": 10**6}, {"seeds": 10**9}])
def test_a_study_too_large_for_memory_is_refused_before_any_sound_is_read(monkeypatch, options):
    monkeypatch.setattr(memory, "memory_limit", lambda: 2 * 10**9)
    with pytest.raises(InputError, match=r"GB of memory, and there are 2\.0 GB"):
        study_filters({"rain": "absent"}, **options)
