import json
from dataclasses import replace
from pathlib import Path

import h5netcdf
import numpy as np
import numpyro.distributions as dist
import pytest
import soundfile
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from denscomp.inference import encode
from denscomp.models import GeneralizedGaussian, Priors, load
from denscomp.models.linear_fitted import load_linear
from denscomp.models.seals import seal_file
from denscomp.sound import InputError

DATA = Path(__file__).parent / "data"

positive = st.floats(0.5, 8)
any_prior = st.one_of(
    st.builds(dist.Laplace, st.just(0.0), positive),
    st.builds(dist.Normal, st.floats(-1, 1), positive),
    st.builds(dist.StudentT, positive, st.just(0.0), positive),
    st.builds(GeneralizedGaussian, positive),
)


class Sharper(dist.Laplace):
    def log_prob(self, value):
        return super().log_prob(2 * value) + np.log(2)


@pytest.fixture
def saved(small, tmp_path):
    small.save(tmp_path / "model.nc")
    return tmp_path / "model.nc"


def test_a_saved_model_gives_identical_codes(small, saved, sentence):
    xr.testing.assert_identical(encode(load(saved), sentence), encode(small, sentence))


@settings(max_examples=8)
@given(u=any_prior, v=any_prior, noise=any_prior)
def test_a_model_survives_save_and_load(small, tmp_path_factory, u, v, noise):
    model, path = small.with_priors(u=u, v=v, noise=noise), tmp_path_factory.mktemp("m") / "m.nc"
    model.save(path)
    loaded = load(path)
    assert loaded.priors == model.priors
    assert loaded.provenance == model.provenance
    for part in ("gist", "front_end"):
        np.testing.assert_equal(vars(getattr(loaded, part)), vars(getattr(model, part)))


def test_a_noise_covariance_survives(small, tmp_path):
    model = small.with_priors(noise=dist.MultivariateNormal(np.zeros(32), np.eye(32) + 0.5))
    model.save(tmp_path / "m.nc")
    assert load(tmp_path / "m.nc").priors == model.priors


def test_the_file_reads_without_denscomp(saved):
    root = xr.load_dataset(saved)
    assert root.A.dims == ("lag", "sparse_component")
    assert root.B.dims == ("sparse_component", "density_component")
    assert {"offset", "whitening"} <= set(root)
    assert (root.format_version, root.noise_scale, root.density_scale) == (2, 0.1, 1)


def test_a_users_own_prior_must_be_given_again_and_must_match(small, tmp_path):
    small.with_priors(v=Sharper()).save(tmp_path / "m.nc")
    assert isinstance(load(tmp_path / "m.nc", priors=Priors(v=Sharper())).priors.v, Sharper)
    with pytest.raises(InputError, match="own class, 'Sharper'"):
        load(tmp_path / "m.nc")
    with pytest.raises(InputError, match="not the one"):
        load(tmp_path / "m.nc", priors=Priors())


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("format_version", 3, "has format 3"),
        ("kind", "linear", "linear model"),
        ("priors", json.dumps({"v": {"family": "os.system"}}), "not a known family"),
        ("priors", "{", "damaged"),
    ],
)
def test_a_file_that_says_something_else_is_refused_by_name(saved, name, value, cause):
    with h5netcdf.File(saved, "r+") as file:
        file.attrs[name] = value
    seal_file(saved)
    with pytest.raises(InputError, match=f"model.nc: .*{cause}"):
        load(saved)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_file_cut_short_is_refused_by_name(saved, share):
    saved.write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(InputError, match=r"model\.nc: cut short"):
        load(saved)


def test_no_nan_is_saved_and_the_earlier_file_stays(small, saved):
    before = saved.read_bytes()
    with pytest.raises(InputError, match="B is not finite"):
        replace(small, B=small.B * np.nan).save(saved)
    assert saved.read_bytes() == before


def test_a_format_1_file_still_gives_its_codes(sentence):
    model, expected = load(DATA / "format1_model.nc"), xr.load_dataset(DATA / "format1_codes.nc")
    # They were made from these very samples, which passed no band limit then.
    segments, samples = model.segments(sentence, hop_ms=100), soundfile.read(sentence)[0]
    first = np.rint(segments.time * model.rate - len(model.A) / 2).astype(int)
    waveform = (samples - samples.mean())[first[:, None] + np.arange(len(model.A))]
    codes = encode(model, replace(segments, waveform=np.float32(expected.attrs["gain"] * waveform)))
    np.testing.assert_allclose(codes.time, expected.time)
    np.testing.assert_allclose(codes.v, expected.v, atol=0.03)
    np.testing.assert_allclose(codes.u.values @ model.A.T, expected.u.values @ model.A.T, atol=0.03)


@pytest.mark.parametrize(("name", "read"), [("model", load), ("linear", load_linear)])
def test_a_format_1_file_opens_whole_and_saves_as_format_2(tmp_path, name, read):
    read(DATA / f"format1_{name}.nc").save(tmp_path / "new.nc")
    old, new = map(xr.load_datatree, (DATA / f"format1_{name}.nc", tmp_path / "new.nc"))
    assert (old.attrs["format_version"], new.attrs["format_version"]) == (1, 2)
    assert old.equals(new)
    for attribute in ("sample_rate", "context_frames", "provenance"):
        assert old.attrs[attribute] == new.attrs[attribute]
