"""Who spoke, and that nothing held out is learned from."""

import csv
import io
import re
import shutil
from itertools import product

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from denscomp.inference import Settings, fit
from denscomp.inference.learning.corpus import load_corpus
from denscomp.sound import FrontEnd, InputError
from denscomp.sound.files import find_audio

# Each has two speakers, with two of something else.
LAYOUTS = {
    "LibriSpeech": ("{0}/{1}/{0}-{1}-0000.flac", ("11", "22"), ("100", "200")),
    "LibriSpeech, flat": ("{0}-{1}-0000.flac", ("11", "22"), ("100", "200")),
    "LibriTTS": ("{0}/{1}/{0}_{1}_000001_000000.wav", ("11", "22"), ("100", "200")),
    "Speech Commands": ("{1}/{0}_nohash_0.wav", ("0a0a0a0a", "1b1b1b1b"), ("no", "yes")),
    "VCTK": ("{0}/{0}_{1}_mic1.flac", ("p225", "s5"), ("001", "002")),
    "VoiceBank": ("{1}_testset_wav/{0}_001.wav", ("p232", "p257"), ("clean", "noisy")),
    "TIMIT, twice": ("{1}/DR1/{0}/SA1.WAV", ("FCJF0", "MARC0"), ("TRAIN", "data/TRAIN")),
    "dates in folders": ("{0}/2024-01-{1}.wav", ("ann", "bob"), ("01", "02")),
}
NAMES = ["day1/ann_1.wav", "day1/bob_1.wav", "day2/ann_1.wav", "day2/zoé, 2.flac"]
SPEAKERS = ["ann", "bob", "ann", "zoé"]


def record(root, *names):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(root / name, np.random.default_rng(seed).uniform(-0.5, 0.5, 800), 8000)
    return root


def corpus_of(audio, **options):
    return load_corpus(audio, Settings(window_ms=2, n_density=2, n_segments=500), **options)


def speakers(root, given=None):
    return [file.speaker for file in find_audio([root], speakers=given)]


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    return record(tmp_path_factory.mktemp("days"), *NAMES)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_held_out_speaker_of_a_known_corpus_is_never_learned_from(tmp_path, layout):
    pattern, people, others = LAYOUTS[layout]
    record(tmp_path, *(pattern.format(*each) for each in product(people, others)))
    assert sorted(speakers(tmp_path)) == sorted(people * 2)
    corpus = corpus_of(tmp_path)
    [held] = corpus.summary()["held_out"]["speaker_names"]
    assert corpus.describe_split() == f"Found 2 speakers; holding out 1: {held}."
    assert not any(held in name for name in corpus.train.recording)


def test_a_second_microphone_and_background_noise_are_left_out_unless_named(tmp_path):
    files = ["p225/p225_001_mic1.flac", "p225/p225_001_mic2.flac", "p225/p225_002_mic2.flac"]
    record(tmp_path, *files, "_background_noise_/tap.wav")
    assert [file.name for file in find_audio([tmp_path])] == [files[0], files[2]]
    assert len(find_audio([tmp_path, tmp_path / files[1], tmp_path / "_background_noise_"])) == 4


@pytest.mark.parametrize("named", ["clean/p232_001.wav", "other/p232_001_mic2.flac"])
def test_a_named_speaker_takes_every_copy_and_microphone_along(tmp_path, named):
    stems = ["p232_001", "p232_002", "p257_001"]
    record(
        tmp_path / "all", *(f"{kind}/{stem}.wav" for kind in ("clean", "noisy") for stem in stems)
    )
    (tmp_path / named).parent.mkdir()
    soundfile.write(tmp_path / named, np.sin(np.arange(800)) / 2, 8000)
    corpus = corpus_of(tmp_path / "all", held_out=tmp_path / named)
    assert set(corpus.train.recording) == {"clean/p257_001.wav", "noisy/p257_001.wav"}
    assert corpus.describe_split() == "Found 2 speakers; holding out 1: p232."


def test_a_renamed_copy_of_held_out_sound_is_not_learned_from(days, tmp_path):
    shutil.copy(days / NAMES[0], tmp_path / "test.wav")
    assert set(corpus_of(days, held_out=tmp_path).train.recording) == set(NAMES[1:])


def test_of_one_speaker_an_utterance_is_held_out_with_its_noisy_copy(tmp_path):
    record(tmp_path, *(f"{kind}/p232_00{n}.wav" for kind in ("clean", "noisy") for n in "123"))
    for held_out in (None, tmp_path / "noisy/p232_002.wav"):
        corpus = corpus_of(tmp_path, held_out=held_out)
        learned, held = (
            {name[-7:] for name in s.recording} for s in (corpus.train, corpus.held_out)
        )
        assert (len(learned), len(held), learned & held) == (2, 1, set())
        assert re.match(
            r"Found 1 speaker; holding out \d recordings?, not", corpus.describe_split()
        )


@pytest.mark.parametrize("pause", [1, 60])
def test_one_sentence_that_ends_in_a_pause_fits(sentence, rng, small_settings, pause):
    audio = np.r_[soundfile.read(sentence)[0][:24000], 1e-5 * rng.normal(size=pause * 8000)], 8000
    corpus = load_corpus(audio, Settings(**small_settings))
    assert corpus.train.time.max() < corpus.held_out.time.min() < 3
    assert re.fullmatch(
        r"Found 1 speaker in 1 recording; holding out 2\.\d+ to .*", corpus.describe_split()
    )
    if pause == 1:
        assert np.isfinite(fit(audio, progress=False, **small_settings | {"steps": 2}).A).all()


@pytest.mark.parametrize(
    "given",
    [
        r"/([^_,]+)",
        r"^(day\d)/(?P<speaker>[^\W_]+)",
        re.compile("ann|bob|zoé"),
        dict(zip(NAMES, SPEAKERS, strict=True)),
        dict(zip(NAMES, ["ann", "bob", "ANN.", "zoé"], strict=True)),
        {"ann_1": "ann", "bob_1.wav": "bob", "day2": "zoé"},
    ],
)
def test_a_pattern_or_a_mapping_says_who_spoke(days, given):
    assert speakers(days, given) == SPEAKERS
    corpus = corpus_of(days, held_out=days / NAMES[0], speakers=given)
    assert set(corpus.train.speaker) == {"bob", "zoé"}


def test_arrays_can_be_given_speakers(rng):
    arrays = [(rng.normal(size=160), 8000) for _ in range(2)]
    segments = FrontEnd.create(8000, 20).segments(arrays, speakers={"array 0": 7, "array 1": 7})
    assert segments.speaker.tolist() == ["7", "7"]


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    above=st.sampled_from([[], [["Speakers"], []], [["Made in 2024, by us", "", ""]]]),
    heading=st.sampled_from([None, "speaker", " Speaker ID"]),
    key=st.sampled_from(["{}", "./{}", "C:/my data/{}"]),
    slash=st.sampled_from("/\\"),
    order=st.sampled_from([1, -1]),
)
def test_a_table_as_spreadsheets_save_it(
    days, tmp_path, delimiter, encoding, above, heading, key, slash, order
):
    rows = [
        [key.format(n).replace("/", slash), f"{s} "] for n, s in zip(NAMES, SPEAKERS, strict=True)
    ]
    if heading:
        rows = [[*row, "notes"] for row in [["file", heading], *rows]]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(
        [*above, *(row[::order] for row in rows), ["", ""]]
    )
    (tmp_path / "who.csv").write_bytes(text.getvalue().encode(encoding))
    assert speakers(days, str(tmp_path / "who.csv")) == SPEAKERS


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("(ann|bob)", "gives no speaker for day2/zoé, 2.flac"),
        ("(", "neither a table nor a regular expression"),
        ("missing.csv", "missing.csv: No such file"),
        ({"other/ann_1.wav": "ann"}, r"no speaker for day1/ann_1.wav \(nor for 3 other"),
        (b"ann_1,ann\nann_1,bob\n", "gives day1/ann_1.wav both 'ann' and 'bob'"),
        (b"ann_1,ann,f\nbob_1,bob,m\n", "head that one 'speaker'"),
        (b"ann_1,Ren\xe9\nbob_1,bob\n", "save it as UTF-8"),
        (b"PK\3\4\0\0", "save it as CSV"),
    ],
)
def test_speakers_that_leave_a_doubt_are_refused(days, tmp_path, given, cause):
    if isinstance(given, bytes):
        (tmp_path / "who.csv").write_bytes(given)
        given = tmp_path / "who.csv"
    with pytest.raises(InputError, match=cause):
        speakers(days, given)
