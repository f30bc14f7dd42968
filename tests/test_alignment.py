"""Results line up by their segments or refuse to, in memory and from files."""

import os
import shutil
import tracemalloc
from pathlib import Path

import arviz_stats as azs
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from denscomp.inference import encode, encode_files, line_up, open_codes
from denscomp.inference.alignment import labelled
from denscomp.sound import InputError, sample_folder

DATA = Path(__file__).parent / "data"
ROWS = st.lists(st.integers(0, 29), min_size=1, max_size=12, unique=True)


@pytest.fixture(scope="module")
def model(made_up):
    rng = np.random.default_rng(0)
    return made_up(rng.normal(size=(8, 12)) / 3, rng.normal(size=(12, 2)) / 3)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, sentence):
    """Two speakers, whose files have the same names."""
    folder = tmp_path_factory.mktemp("corpus")
    sources = iter(sorted(sentence.parent.glob("*.flac")))
    for name in ("ann/a", "ann/b", "bob é/a"):
        (folder / name).parent.mkdir(exist_ok=True)
        source = next(sources)
        for suffix in (".flac", ".lab"):
            shutil.copy(source.with_suffix(suffix), folder / f"{name}{suffix}")
    return folder


@pytest.fixture(scope="module")
def segments(model, corpus):
    """Ten of each recording, at the same times."""
    cut = model.segments(corpus, hop_ms=100)
    return cut[(cut.time > 1) & (cut.time < 2)]


@pytest.fixture(scope="module")
def written(model, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("codes")
    encode_files(model, corpus, folder, hop_ms=100, keep_segments=True, progress=False)
    return folder


def numbered(segments, rows):
    """A result that holds each segment's place among all."""
    return labelled(xr.Dataset({"place": ("segment", np.array(rows, float))}), segments[rows])


@given(first=ROWS, second=ROWS)
def test_any_two_selections_meet_in_their_shared_segments_or_refuse(segments, first, second):
    one, other = numbered(segments, first).place, numbered(segments, second).place
    shared = [row for row in first if row in second]
    if not shared:
        with pytest.raises(InputError, match="no segment in common"):
            one + other
        return
    total = one + other
    np.testing.assert_array_equal(total, 2 * np.array(shared))
    for name in ("time", "recording", "speaker", "phone"):
        np.testing.assert_array_equal(total[name], getattr(segments, name)[shared])


@given(first=ROWS, second=ROWS)
def test_a_merge_keeps_every_segment_once(segments, first, second):
    parts = numbered(segments, first), numbered(segments, second)
    merged = xr.merge(parts, join="outer", compat="no_conflicts")
    assert sorted(merged.place.values) == sorted({*first, *second})
    np.testing.assert_array_equal(merged.time, segments.time[merged.place.values.astype(int)])


def test_other_sound_with_the_same_name_and_times_is_refused(model, rng):
    one, other = (encode(model, (rng.normal(size=80), 8000), sparse=False) for _ in range(2))
    np.testing.assert_array_equal(one.time, other.time)
    np.testing.assert_array_equal(one.recording, other.recording)
    with pytest.raises(InputError, match="no segment in common"):
        one.v - other.v


def test_the_same_sound_lines_up_under_another_name_and_model(model, corpus):
    alone = encode(model, model.segments(corpus / "bob é/a.flac", hop_ms=100), sparse=False)
    other = model.with_priors(noise=dist.Normal(0.0, 0.2))
    among = encode(other, other.segments(corpus, hop_ms=100), sparse=False)
    assert (alone.model_digest, among.model_digest) == (model.digest, other.digest)
    assert model.digest != other.digest
    difference = among.v - alone.v
    assert difference.shape == alone.v.shape
    assert abs(difference).max() < 0.1


def test_a_segment_held_twice_is_never_guessed_at(segments):
    twice = numbered(segments, [3, 4, 3]).place
    assert (twice - numbered(segments, [3, 4, 3]).place).shape == (3,)
    assert (twice + numbered(segments, [4, 3]).place).values.tolist() == [6, 8, 6]
    with pytest.raises(InputError, match="twice"):
        numbered(segments, [4, 3]).place - twice


def test_xarray_works_as_usual(segments):
    result = numbered(segments, list(range(30)))
    assert result.place.sel(segment=12) == 12
    assert result.place.sel(time=slice(1.45, 1.65)).values.tolist() == [5, 6, 15, 16, 25, 26]
    assert result.place[:10].sel(time=1.42, method="nearest") == 4
    assert result.place.groupby("speaker").mean().values.tolist() == [9.5, 24.5]
    assert result.assign(twice=2 * result.place).to_dataframe().twice.sum() == 870
    halves = result.isel(segment=slice(15, None)), result.isel(segment=slice(15))
    for moved in (xr.concat(halves, "segment"), result.roll(segment=4, roll_coords=True)):
        assert not (moved.place - result.place).any()
    centred = result.place.groupby("time").map(lambda group: group - group.mean())
    assert (result.place - centred).values.tolist() == 3 * list(range(10, 20))


def test_a_saved_posterior_refuses_until_it_is_lined_up(model, segments, tmp_path, rng):
    codes, rows = encode(model, segments, sparse=False), [17, 3, 25]
    draws = codes.v.values[rows] + 0.01 * rng.normal(size=(2, 50, 3, 2))
    group = xr.Dataset({"v": (("chain", "draw", "segment", "density_component"), draws)})
    tree = xr.DataTree.from_dict({"posterior": labelled(group, segments[rows], model)})
    assert len(azs.summary(tree)) == 6
    tree.to_netcdf(tmp_path / "posterior.nc", engine="h5netcdf")
    saved = xr.load_datatree(tmp_path / "posterior.nc")
    with pytest.raises(xr.AlignmentError):
        codes.v - saved["posterior"].v.mean(("chain", "draw"))
    for posterior in (tree, line_up(saved)):
        difference = codes.v - posterior["posterior"].v.mean(("chain", "draw"))
        assert difference.segment.values.tolist() == sorted(rows)
        assert abs(difference).max() < 0.01


def test_a_folder_opens_as_what_encode_returns(model, corpus, written):
    expected = encode(model, model.segments(corpus, hop_ms=100), keep_segments=True)
    codes = open_codes(written)
    assert set(codes.speaker.values) == {"ann", "bob é"}
    assert codes.attrs == expected.attrs
    xr.testing.assert_equal(codes[["x", "A", "silent"]], expected[["x", "A", "silent"]])
    assert abs(codes.v - expected.v).max() < 0.1
    plain = xr.load_dataset(written / "ann/b.flac.nc")
    assert (set(plain.recording.values), plain.model_digest) == ({"ann/b.flac"}, model.digest)
    with pytest.raises(xr.AlignmentError):
        plain.v - expected.v
    for one in (line_up(plain), open_codes(written / "ann/b.flac.nc")):
        np.testing.assert_array_equal(codes.v - one.v, np.zeros(plain.v.shape))


@given(
    rows=st.one_of(st.slices(150), st.integers(-150, 149), st.lists(st.integers(0, 149))),
    columns=st.one_of(st.slices(12), st.integers(0, 11), st.lists(st.integers(0, 11))),
)
def test_any_selection_from_disk_is_that_from_memory(written, rows, columns):
    chosen = {"segment": rows, "sparse_component": columns}
    lazy = open_codes(written).u
    expected = lazy.compute().isel(chosen)
    for dim, at in chosen.items():
        # xarray 2025.12 raises IndexError on a backward slice of any lazy array, its own too.
        if isinstance(at, slice) and (at.step or 1) < 0:
            chosen[dim] = np.arange(lazy.sizes[dim])[at]
    xr.testing.assert_identical(lazy.isel(chosen).load(), expected)


def test_dask_sums_a_folder_in_parts(written):
    codes = open_codes(written)
    means = codes.u.chunk(segment=50).groupby(codes.speaker).mean()
    assert means.chunks
    xr.testing.assert_allclose(means.compute(), codes.u.groupby("speaker").mean(), atol=1e-5)


def test_opening_reads_no_codes(made_up, sentence, tmp_path, rng):
    wide = made_up(rng.normal(size=(8, 400)) / 3, rng.normal(size=(400, 2)) / 3)
    encode_files(wide, sentence, tmp_path / "a.nc", hop_ms=2)
    size = open_codes(tmp_path).u.nbytes
    tracemalloc.start()
    open_codes(tmp_path).u[:10].load()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 2


def test_speakers_can_be_named_and_a_new_name_is_encoded_again(model, corpus, tmp_path):
    for pattern, names in ((r"(\w)\.flac", {"a", "b"}), (r"^\w\w", {"an", "bo"})):
        encode_files(model, corpus, tmp_path, hop_ms=500, speakers=pattern, progress=False)
        assert set(open_codes(tmp_path).speaker.values) == names


def test_a_name_that_is_not_utf_8_is_still_encoded(model, sentence, tmp_path):
    shutil.copy(sentence, audio := tmp_path / os.fsdecode(b"caf\xe9.flac"))
    encode_files(model, audio, tmp_path / "a.nc", hop_ms=500)
    assert open_codes(tmp_path).sizes["segment"] > 5


def test_a_folder_that_is_no_single_dataset_is_refused(model, corpus, written, tmp_path):
    with pytest.raises(InputError, match="no such file"):
        open_codes(tmp_path / "codes")
    model.save(tmp_path / "codes/model.nc")
    with pytest.raises(InputError, match="holds no codes"):
        open_codes(tmp_path)
    shutil.copytree(written, tmp_path / "codes", dirs_exist_ok=True)
    codes, changed = open_codes(tmp_path), tmp_path / "codes/ann/b.flac.nc"
    encode_files(model, corpus / "ann/b.flac", changed, hop_ms=50, keep_segments=True)
    with pytest.raises(InputError, match=r"b\.flac\.nc: has changed"):
        codes.v.load()
    with pytest.raises(InputError, match="differ in hop_ms;"):
        open_codes(tmp_path)
    whole = changed.read_bytes()
    for damaged in (whole[:5000], whole[:-500] + bytes([whole[-500] ^ 1]) + whole[-499:]):
        changed.write_bytes(damaged)
        with pytest.raises(InputError, match=r"b\.flac\.nc: cut short or damaged"):
            open_codes(tmp_path)


def test_format_1_codes_open_whole(model):
    plain, codes = xr.load_dataset(DATA / "format1_codes.nc"), open_codes(DATA / "format1_codes.nc")
    for name, variable in plain.variables.items():
        np.testing.assert_array_equal(codes[name], variable)
    assert codes.model_digest == "d8d27b2067cf2d3a"
    with pytest.raises(InputError, match="no segment in common"):
        codes.gap_v - encode(model, sample_folder() / "m-cards/001.flac", sparse=False).gap_v
