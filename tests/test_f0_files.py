"""Reference f0 beside a recording, as people and programs save it."""

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from denscomp.analysis.pitch.speech import voiced_segments
from denscomp.sound import InputError
from denscomp.sound.f0_files import read_f0, with_references

CLEAN = "time_s,f0_hz\n0.00,0\n0.01,120.5\n0.02,121\n"


def read(folder, content, duration=1.0):
    path = folder / "a.f0.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_f0(path, duration)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",,\n") + ",,,\n\n",
        CLEAN.partition("\n")[2],
        CLEAN.replace(",0\n", ",\n"),
        CLEAN.replace(",0\n", ",NaN\n"),
        '"F0 (Hz)","voiced","Time (s)"\n"-1","no","0"\n"120,5","yes","0,01"\n"121","yes","2E-2"',
        "Time_s   F0_Hz\n0.00   --undefined--\n0.01   120.5\n0.02   121\n",
    ],
)
def test_every_form_gives_what_the_clean_file_gives(tmp_path, content):
    np.testing.assert_array_equal(read(tmp_path, content), read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "fewer than two rows"),
        ("a,b\n0,100\n0.01,100\n", "columns headed time_s and f0_hz"),
        (CLEAN + "0.03\n", "does not match the columns"),
        (CLEAN.replace(".", ","), "does not match the columns"),
        (CLEAN + "0.03,high\n", "'high' is not a number"),
        (CLEAN + "0.01,120\n", "later than that of the row before"),
        (CLEAN + ",120\n", "every row needs a time"),
        (CLEAN + "30,120\n", "give them in seconds"),
        (CLEAN + "0.03,0.12\n", "give it in Hz"),
        (CLEAN + "0.03,inf\n", "give it in Hz"),
        (b"PK\x03\x04\0\0", "save it as CSV"),
    ],
)
def test_a_malformed_file_is_named_with_its_fault(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"a\.f0\.csv: .*{cause}"):
        read(tmp_path, content)


@given(st.lists(st.sampled_from([0.0, 60.0, 133.25, 400.0]), min_size=2, max_size=30))
def test_a_track_comes_back_and_is_unvoiced_beyond_its_rows(tmp_path_factory, track):
    rows = "".join(f"{index / 100},{f0}\n" for index, f0 in enumerate(track))
    time, f0 = read(tmp_path_factory.getbasetemp(), rows)
    np.testing.assert_array_equal(np.nan_to_num(f0[1:-1]), track)
    assert np.isnan(np.interp([-0.001, len(track) / 100], time, f0)).all()


def test_the_reference_keeps_the_files_own_time_and_its_pauses(pretrained, tmp_path, rng):
    sound = np.r_[np.zeros(8000), 0.1 * rng.standard_normal(16_000)]  # The silence is trimmed.
    for name in ("a.wav", "b.wav"):
        soundfile.write(tmp_path / name, sound, 16_000)
    times = np.r_[np.arange(60, 81), np.arange(120, 141)] / 100  # Only the voiced rows.
    (tmp_path / "A.F0.csv").write_text("".join(f"{time},{200 * time}\n" for time in times))
    segments, f0 = voiced_segments(pretrained, with_references(pretrained.front_end.open(tmp_path)))
    assert set(segments.recording) == {"a.wav"}
    np.testing.assert_allclose(f0, 200 * (segments.time + 0.5), atol=0.1)
    assert 16 <= len(f0) <= 20
    assert not ((f0 > 160) & (f0 < 240)).any()
