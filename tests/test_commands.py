"""The commands, run as a user would, on good input and bad."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import xarray as xr

from denscomp.inference import encode, encode_files, fit_linear, line_up
from denscomp.models import load
from denscomp.models.netcdf import library_versions


def test_help_loads_no_numerical_library():
    program = "import sys, denscomp.cli; assert not {'numpy', 'jax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_version_is_that_which_results_record(run):
    error, printed = run("--version")
    assert (error, printed.out) == (None, f"denscomp {library_versions()['denscomp']}\n")


def test_encode_writes_what_the_api_returns(run, small, model_file, sentence, tmp_path):
    options = ["--model", model_file, "--hop-ms", "1", "--keep-segments"]
    assert run("encode", sentence, "-o", tmp_path / "codes.nc", *options)[0] is None
    codes = xr.load_dataset(tmp_path / "codes.nc")
    expected = encode(small, small.segments(sentence, hop_ms=1), keep_segments=True)
    assert len(codes.time) > 4096  # so that it was written in several chunks
    for name in ("u", "v", "x", "A", "B", "offset", "converged", "time", "phone"):
        np.testing.assert_array_equal(codes[name], expected[name])
    assert (codes.noise_scale, codes.density_scale, codes.gain) == (0.1, 1, expected.attrs["gain"])
    assert len(set(codes.phone.values)) > 10


@pytest.mark.parametrize("n_density", [0, 2])
def test_each_file_of_a_folder_holds_its_own_codes(made_up, sentence, tmp_path, rng, n_density):
    model = made_up(rng.normal(size=(8, 12)) / 3, rng.normal(size=(12, n_density)) / 3)
    for source in encode_files(model, sentence.parent, tmp_path, hop_ms=20, progress=False):
        codes = xr.load_dataset(tmp_path / f"{source.name}.nc")
        expected = encode(model, model.segments(source, hop_ms=20))
        xr.testing.assert_equal(line_up(codes), expected.drop_vars("gain"))
        assert codes.attrs["gain"] == expected.attrs["gain"]


def test_a_folder_is_encoded_once_and_a_bad_file_costs_only_itself(
    run, model_file, sentence, tmp_path
):
    for name in ("a/same.flac", "b é/same.flac"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        shutil.copy(sentence, tmp_path / "in" / name)
    (tmp_path / "in/a/voice.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(99))
    arguments = ["encode", tmp_path / "in", "-o", tmp_path / "out", "--model", model_file]
    error, printed = run(*arguments, "--hop-ms", "50")
    assert error == 1
    assert "voice.m4a" in printed.err
    assert "cannot be read" in printed.err
    assert len(list((tmp_path / "out").rglob("same.flac.nc"))) == 2
    assert "0 encoded, 2 already done" in run(*arguments, "--hop-ms", "50")[1].out
    soundfile.write(tmp_path / "in/a/same.flac", soundfile.read(sentence)[0][:9000], 8000)
    assert "1 encoded, 1 already done" in run(*arguments, "--hop-ms", "50")[1].out
    assert "2 encoded" in run(*arguments, "--hop-ms", "60")[1].out


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (None, "cannot be read"),
        ([], "no samples"),
        ([0.1, 0.2] * 4, "too short"),
        ([0.1, np.inf] * 999, "infinite"),
    ],
)
@pytest.mark.parametrize("command", ["fit", "encode", "reproduce", "diagnose"])
def test_bad_audio_gets_one_line_and_the_earlier_output_stays(
    run, tmp_path, command, samples, cause
):
    audio, output = tmp_path / "bad.wav", tmp_path / "out"
    if samples is None:
        audio.write_text("not sound")
    else:
        soundfile.write(audio, np.array(samples), 8000, subtype="FLOAT")
    earlier = output if command in ("fit", "encode") else output / "report.html"
    earlier.parent.mkdir(exist_ok=True)
    earlier.write_text("earlier")
    error, _ = run(command, audio, "-o", output)
    assert "bad.wav" in error
    assert cause in error
    assert "\n" not in error
    assert earlier.read_text() == "earlier"


def test_bad_arguments_get_one_line(run, sentence, tmp_path):
    (tmp_path / "broken.nc").write_text("x")
    encode = ["encode", sentence, "-o", tmp_path / "codes.nc"]
    assert "broken.nc: cut short" in run(*encode, "--model", tmp_path / "broken.nc")[0]
    assert "not a prior" in run(*encode, "--prior-v", "student-t")[0]
    assert "not a start" in run(*encode, "--init", "best")[0]
    assert "hop" in run(*encode, "--hop-ms", "0")[0]
    for command in ("encode", "fit"):
        assert "overwrite the audio" in run(command, sentence, "-o", tmp_path / "in.wav")[0]
    assert "overwrite the model" in run(*encode, "--model", tmp_path / "codes.nc")[1].err
    assert "cannot be written" in run("fit", "absent", "-o", tmp_path / "broken.nc/model.nc")[0]
    assert (
        "n_sparse must be" in run("fit", sentence, "-o", tmp_path / "m.nc", "--n-sparse", 10**7)[0]
    )


@pytest.mark.parametrize("command", ["encode", "fit"])
def test_audio_of_any_name_is_never_overwritten(run, sentence, tmp_path, command):
    audio = shutil.copy(sentence, tmp_path / "take.001")
    (tmp_path / "link.nc").symlink_to(audio)
    for output in (audio, tmp_path / "link.nc"):
        assert "overwrite the audio" in run(command, audio, "-o", output)[0]
    assert audio.read_bytes() == sentence.read_bytes()


def test_a_swapped_prior_follows_through_fit_and_compare(run, model_file, sentence, tmp_path):
    heavy = tmp_path / "heavy.nc"
    options = ["--start", model_file, "--freeze", "A", "--steps", "5", "--prior-v", "student-t:3"]
    assert run("fit", sentence, "-o", heavy, *options)[0] is None
    assert load(heavy).priors.v.df == 3
    other = sorted(sentence.parent.glob("*.flac"))[1]
    error, printed = run(
        "compare", model_file, heavy, "--on", sentence, other, "--segments", 6, "--temperatures", 5
    )
    assert error is None
    assert all(name in printed.out for name in ("heavy.nc", "small.nc", "Gaussian", "Bits"))


def test_complete_and_linear_models_are_learned_and_ranked_in_a_report(run, sentence, tmp_path):
    heavy, linear, out = tmp_path / "<b>$x$.nc", tmp_path / "linear.nc", tmp_path / "out"
    options = ["--complete", "--prior-v", "student-t:9", "--learn", "v.df", "--steps", 20]
    error, printed = run("fit", sentence, "-o", heavy, "--window-ms", 1, "--n-density", 2, *options)
    assert error is None
    assert "Found 1 speaker" in printed.err
    assert load(heavy).complete
    assert load(heavy).priors.v.df != 9
    fit_linear(sentence, rate=8000, window_ms=1, steps=20, n_segments=2000).save(linear)
    assert run("compare", linear, heavy, "--on", sentence, "--segments", 50, "-o", out)[0] is None
    table = xr.load_dataset(out / "comparison.nc")
    assert set(table.model.values) == {str(heavy), str(linear), "Gaussian"}
    assert len(set(table.phone.values)) > 5
    assert (out / "comparison.png").stat().st_size > 5000
    assert "<b>" not in (out / "report.html").read_text()


@pytest.mark.filterwarnings("ignore::denscomp.inference.ConvergenceWarning")
def test_diagnose_writes_the_posterior_and_its_report(run, model_file, sentence, tmp_path):
    options = ["--model", model_file, "--segments", 2, "--draws", 200]
    assert run("diagnose", sentence, "-o", tmp_path, *options)[0] is None
    v = xr.load_datatree(tmp_path / "posterior.nc", engine="h5netcdf")["posterior"]["v"]
    assert dict(v.sizes) == {"chain": 4, "draw": 200, "segment": 2, "density_component": 5}
    laplace, student = json.loads((tmp_path / "results.json").read_text())["starts"].values()
    assert max(laplace["spread"][-1]) < 0.1 < min(laplace["spread"][0])
    assert max(student["chain_shift"]) < 1
    assert (tmp_path / "report.html").read_text().count("<img") == 7


def test_a_study_with_more_jobs_than_memory_holds_fits_nothing(run, sentence, tmp_path):
    error, _ = run("reproduce", sentence, "--quick", "--jobs", 10**9, "-o", tmp_path)
    assert "jobs at once would take" in error
    assert not list(tmp_path.iterdir())
