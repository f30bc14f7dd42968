from pathlib import Path

import pytest

from denscomp.sound.errors import InputError
from denscomp.sound.files import find_audio


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def names(*paths):
    return [file.name for file in find_audio(paths)]


def speakers(*paths):
    return [file.speaker for file in find_audio(paths)]


def test_finds_audio_of_any_case_in_order_and_skips_hidden_files(tmp_path):
    touch(tmp_path, "b/été 1.FLAC", "b/memo.m4a", "a/deep/x.Wav", "a/notes.txt")
    touch(tmp_path, "a/._x.wav", ".DS_Store", ".trash/x.wav")
    assert names(tmp_path) == ["a/deep/x.Wav", "b/memo.m4a", "b/été 1.FLAC"]


def test_a_file_given_by_name_needs_no_known_suffix(tmp_path):
    touch(tmp_path, "take.001")
    assert names(str(tmp_path / "take.001")) == ["take.001"]


def test_the_same_name_in_two_folders_stays_apart(tmp_path):
    touch(tmp_path, "ann/wav/1.wav", "bob/wav/1.wav")
    folders = tmp_path / "ann/wav", tmp_path / "bob/wav"
    assert names(*folders) == ["ann/wav/1.wav", "bob/wav/1.wav"]
    assert speakers(*folders) == speakers(tmp_path) == ["ann/wav", "bob/wav"]


def test_the_current_folder_names_its_speaker(tmp_path, monkeypatch):
    touch(tmp_path, "ann/1.wav")
    monkeypatch.chdir(tmp_path / "ann")
    assert speakers(".") == speakers("1.wav") == speakers(Path("../ann")) == ["ann"]


def test_librispeech_chapters_share_their_speaker(tmp_path):
    touch(tmp_path, "84/121/84-121-0000.flac", "84/122/84-122-0000.flac", "85/9/other.flac")
    assert speakers(tmp_path) == ["84", "84", "85/9"]
    assert speakers(tmp_path / "84") == ["84", "84"]


def test_a_converted_copy_stands_for_its_original(tmp_path):
    touch(tmp_path, "SA1.WAV", "SA1.WAV.wav", "SA1.PHN", "SA2.WAV", "memo.m4a", "memo.m4a.wav")
    assert names(tmp_path) == ["SA1.WAV.wav", "SA2.WAV", "memo.m4a.wav"]
    assert names(tmp_path / "SA1.WAV", tmp_path / "SA1.WAV.wav") == ["SA1.WAV.wav"]


@pytest.mark.parametrize(
    ("audio", "labels"),
    [
        ("SA1.WAV", "SA1.PHN"),
        ("sa1.wav", "SA1.PHN"),
        ("SA1.WAV.wav", "SA1.PHN"),
        ("take.2.flac", "take.2.TextGrid"),
        ("b.wav", "b.lab"),
        ("s01a.wav", "s01a.phones"),
        ("take.flac", None),
    ],
)
def test_labels_are_found_beside_the_audio(tmp_path, audio, labels):
    touch(tmp_path, audio, "SA1.PHN", "SA1.WRD", "take.2.lab", "take.2.TextGrid", "b.lab", "B.lab")
    touch(tmp_path, "s01a.phones", "s01a.words")
    for given in (tmp_path, tmp_path / audio):
        assert find_audio([given])[0].labels == (labels and tmp_path / labels)


def test_links_are_followed_without_loops_or_double_counting(tmp_path):
    touch(tmp_path, "corpus/real/1.wav", "elsewhere/2.wav")
    corpus = tmp_path / "corpus"
    (corpus / "alias").symlink_to(corpus / "real")
    (corpus / "copy.wav").symlink_to(corpus / "real/1.wav")
    (corpus / "real/loop").symlink_to(corpus)
    (corpus / "outside").symlink_to(tmp_path / "elsewhere")
    assert names(corpus, corpus / "real") == ["real/1.wav", "outside/2.wav"]


def test_broken_links_are_listed_so_that_reading_reports_them(tmp_path):
    (tmp_path / "gone.wav").symlink_to(tmp_path / "nowhere")
    (tmp_path / "self.wav").symlink_to(tmp_path / "self.wav")
    assert set(names(tmp_path)) == {"gone.wav", "self.wav"}


def test_finding_nothing_is_an_error(tmp_path):
    touch(tmp_path, "texts/a.txt")
    with pytest.raises(InputError, match="missing: no such file"):
        names(tmp_path / "missing")
    with pytest.raises(InputError, match="texts: the folder holds no audio"):
        names(tmp_path / "texts")
    with pytest.raises(InputError, match="no audio file or folder"):
        names()
