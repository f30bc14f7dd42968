"""Model files, checkpoints, kept fits and compiled code whose bytes have changed."""

import os
import subprocess
import sys
from pathlib import Path

import h5netcdf
import numpy as np
import pytest
import xarray as xr

from denscomp.analysis import initialisation_study
from denscomp.inference import encode, fit
from denscomp.inference.learning.checkpoints import read_checkpoint, write_checkpoint
from denscomp.models import load, netcdf
from denscomp.models.fitted import fingerprint
from denscomp.models.linear_fitted import load_linear
from denscomp.models.loading import PRETRAINED
from denscomp.models.seals import SEAL_SIZE, is_intact
from denscomp.sound import InputError

DATA = Path(__file__).parent / "data"
COMMAND = str(Path(sys.executable).with_name("denscomp"))
SECTOR = 512


def flipped(content, place, bit=0):
    changed = bytearray(content)
    changed[place] ^= 1 << bit
    return bytes(changed)


def zeroed(content, start):
    return (content[:start] + bytes(SECTOR) + content[start + SECTOR :])[: len(content)]


DAMAGES = {
    "halved": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: zeroed(content, len(content) // 3),
    "flipped": lambda content: flipped(content, len(content) // 2),
    "emptied": lambda content: b"",
}


def assert_refused(path, content, read=load):
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"{path.name}: .*damaged") as refusal:
        read(path)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(("name", "read"), [("model", load), ("linear", load_linear)])
def test_damage_anywhere_is_refused_before_it_is_parsed(tmp_path, rng, monkeypatch, name, read):
    read(DATA / f"format1_{name}.nc").save(path := tmp_path / "model.nc")
    whole = path.read_bytes()
    for parser in ("read_groups", "read_groups_apart"):
        monkeypatch.setattr(netcdf, parser, lambda _: pytest.fail("HDF5 was given damaged bytes"))
    end = len(whole) - SEAL_SIZE
    for place in [*rng.integers(end, size=300), 0, end - 1, -2, -1]:
        assert_refused(path, flipped(whole, place, rng.integers(8)), read)
    for start in range(0, end - SECTOR, SECTOR):
        if any(whole[start : start + SECTOR]):
            assert_refused(path, zeroed(whole, start), read)


@pytest.mark.parametrize(
    "hide",
    [
        lambda content: content[:-SEAL_SIZE],
        lambda content: content[:-1],
        lambda content: content + bytes(SECTOR),
        lambda content: flipped(content, 3 - SEAL_SIZE),
        lambda content: zeroed(content, len(content) - SEAL_SIZE),
    ],
    ids=["cut off", "one byte short", "padded", "flipped mark", "zeroed"],
)
def test_a_file_that_lost_its_seal_does_not_pass_as_format_1(model_file, hide):
    assert_refused(model_file, hide(model_file.read_bytes()))


def test_an_attribute_edited_by_another_program_is_noticed(model_file):
    with h5netcdf.File(model_file, "r+") as file:
        file.attrs["sample_rate"] = 16_000
    assert_refused(model_file, model_file.read_bytes())


def test_the_pretrained_models_are_sealed():
    assert {is_intact(path) for path in PRETRAINED.glob("*.nc")} == {True}


def test_format_1_damage_on_which_hdf5_loops_is_refused(tmp_path):
    whole = (DATA / "format1_model.nc").read_bytes()
    first_heap_object = whole.index(b"GCOL") + 16
    (tmp_path / "m.nc").write_bytes(zeroed(whole, first_heap_object))
    with pytest.raises(InputError, match=r"m\.nc: .*damaged.*cannot get through"):
        load(tmp_path / "m.nc")


@pytest.mark.parametrize(
    ("before", "after"),
    [(b'"scale": 0.1}}', b'"scale": 0.9}}'), (b'"scale": 1.0}, "B"', b'"scale": 3.0}, "B"')],
)
def test_format_1_priors_are_held_against_the_scales_beside_them(tmp_path, before, after):
    assert_refused(
        tmp_path / "m.nc", (DATA / "format1_model.nc").read_bytes().replace(before, after)
    )


def test_a_damaged_format_1_model_is_refused_or_is_the_same(tmp_path, rng):
    whole, path = (DATA / "format1_model.nc").read_bytes(), tmp_path / "m.nc"
    expected, refused = fingerprint(load(DATA / "format1_model.nc")), 0
    for place in rng.integers(len(whole), size=5):
        for content in (flipped(whole, place), zeroed(whole, place // SECTOR * SECTOR)):
            path.write_bytes(content)
            try:
                assert fingerprint(load(path)) == expected
            except InputError:
                refused += 1
    assert refused


def test_no_damaged_checkpoint_is_resumed(tmp_path, rng):
    write_checkpoint(path := tmp_path / "checkpoint", {"phase.0": np.arange(9.0)})
    whole = path.read_bytes()
    np.testing.assert_equal(read_checkpoint(path), {"phase.0": np.arange(9.0)})
    for place in range(len(whole)):
        path.write_bytes(flipped(whole, place, rng.integers(8)))
        assert read_checkpoint(path) == {}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_fit_goes_on_without_its_damaged_checkpoint(
    small, sentence, tmp_path, monkeypatch, caplog, damage
):
    options = {"start": small, "steps": 5, "freeze": "A", "n_segments": 500, "progress": False}
    with monkeypatch.context() as patch:
        patch.setattr(type(small), "save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fit(sentence, output=tmp_path / "model.nc", **options)
    (checkpoint,) = tmp_path.iterdir()
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    again = fit(sentence, output=tmp_path / "model.nc", **options)
    assert caplog.text.count("checkpoint is damaged") == 1
    np.testing.assert_array_equal(again.B, fit(sentence, **options).B)
    assert list(tmp_path.iterdir()) == [tmp_path / "model.nc"]


def test_a_study_learns_a_damaged_fit_afresh(small, sentence, tmp_path, caplog):
    options = {"starts": ["zero"], "budgets": [2], "seeds": [0], "steps": 5, "n_segments": 500}
    options |= {"model": small, "progress": False}
    whole = initialisation_study(sentence, tmp_path, **options)
    (kept,) = tmp_path.iterdir()
    kept.write_bytes(DAMAGES["zeroed"](kept.read_bytes()))
    xr.testing.assert_identical(initialisation_study(sentence, tmp_path, **options), whole)
    assert caplog.text.count("kept fit is damaged") == 1


@pytest.fixture
def encode_apart(model_file, sentence, tmp_path):
    """Run the command in a process of its own. Return the codes and the lines of warning."""

    def run(**environment):
        output = tmp_path / "codes.nc"
        output.unlink(missing_ok=True)
        done = subprocess.run(
            [COMMAND, "encode", sentence, "--model", model_file, "--hop-ms", "200", "-o", output],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return xr.load_dataset(output), done.stderr.splitlines()

    return run


def test_damaged_compiled_code_costs_one_warning_and_is_replaced(encode_apart, tmp_path):
    caches = {"JAX_COMPILATION_CACHE_DIR": tmp_path / "jax", "NUMBA_CACHE_DIR": tmp_path / "numba"}
    whole, _ = encode_apart(**caches)
    for cache in caches.values():
        entries = sorted(path for path in cache.rglob("*") if path.is_file())
        assert len(entries) > 1
        for index, entry in enumerate(entries):
            entry.write_bytes(list(DAMAGES.values())[(index + 1) % 4](entry.read_bytes()))
    codes, warnings = encode_apart(**caches)
    xr.testing.assert_identical(codes, whole)
    assert ["compiled code is damaged" in line for line in warnings] == [True, True]

    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/**/*")}
    from_cache, warnings = encode_apart(**caches)
    xr.testing.assert_identical(from_cache, whole)
    assert warnings == []
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/**/*")} == written


def test_codes_need_neither_a_cache_nor_numbas_compiler(encode_apart, small, sentence, model_file):
    codes, (warning,) = encode_apart(
        NUMBA_DISABLE_JIT=1, JAX_COMPILATION_CACHE_DIR=model_file / "not a folder"
    )
    assert "cannot be kept" in warning
    expected = encode(small, small.segments(sentence, hop_ms=200))
    np.testing.assert_array_equal(codes.v, expected.v)
    np.testing.assert_allclose(codes.u, expected.u, atol=1e-3)
    assert codes.converged.all()
