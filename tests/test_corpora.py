import hashlib
import io
import tarfile
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import soundfile

from denscomp import analysis
from denscomp.sound import corpora
from denscomp.sound.errors import InputError
from denscomp.sound.files import find_audio
from denscomp.sound.labels import read_labels

NAMES = ["84/121/84-121-0000.flac", "84/122/84-122-0000.flac"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.server.paths.append(self.path)
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body[: self.server.bytes_sent])


@pytest.fixture
def server(monkeypatch):
    """A loopback server that stands in for OpenSLR and for Edinburgh's DataShare."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name in NAMES:
            tar.addfile(tarfile.TarInfo(f"LibriSpeech/dev-clean/{name}"))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status = archive.getvalue(), 200
        server.bytes_sent, server.requests, server.paths = None, 0, []
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(corpora, "LIBRISPEECH_URL", f"http://127.0.0.1:{server.server_port}/a")
        monkeypatch.setattr(corpora, "LIBRISPEECH_SHA256", hashlib.sha256(server.body).hexdigest())
        monkeypatch.setattr(corpora, "VOICEBANK_URL", f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fetched_names(cache):
    return [file.name for file in find_audio([corpora.fetch_librispeech(cache)])]


def test_librispeech_is_downloaded_once(server, tmp_path):
    assert fetched_names(tmp_path / "new") == fetched_names(tmp_path / "new") == NAMES
    assert server.requests == 1


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("status", 503, "cannot be fetched.*503"),
        ("bytes_sent", 20, "cannot be fetched"),
        ("body", b"something else", "wrong checksum"),
    ],
)
def test_a_failed_download_is_reported_and_not_kept(server, tmp_path, setting, value, cause):
    with pytest.MonkeyPatch.context() as fault:
        fault.setattr(server, setting, value)
        with pytest.raises(InputError, match=cause):
            corpora.fetch_librispeech(tmp_path)
    assert not list(tmp_path.iterdir())
    assert fetched_names(tmp_path) == NAMES


def test_an_interrupted_extraction_is_redone_without_a_download(server, tmp_path):
    def extract_one(tar, path, **options):
        tar.extract(tar.getmembers()[0], path, **options)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as fault:
        fault.setattr(tarfile.TarFile, "extractall", extract_one)
        with pytest.raises(KeyboardInterrupt):
            corpora.fetch_librispeech(tmp_path)
    assert fetched_names(tmp_path) == NAMES
    assert server.requests == 1


@pytest.fixture
def voicebank(server, monkeypatch):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name in ("p232_001", "p232_002", "p257_001"):
            zipped.writestr(f"clean_wav/{name}.wav", b"")
    server.body = archive.getvalue()
    checksums = dict.fromkeys(corpora.VOICEBANK_MD5, hashlib.md5(server.body).hexdigest())
    monkeypatch.setattr(corpora, "VOICEBANK_MD5", checksums)
    return server


def test_the_command_fetches_voicebank_once_and_holds_out_its_test_set(
    voicebank, run, monkeypatch, tmp_path
):
    calls = []
    monkeypatch.setattr(corpora.pooch, "os_cache", lambda _: tmp_path)
    monkeypatch.setattr(analysis, "reproduce", lambda audio, _, **o: calls.append((audio, o)))
    for _ in range(2):
        assert run("reproduce", "--corpus", "voicebank", "-o", tmp_path / "out")[0] is None
    assert voicebank.paths == ["/clean_testset_wav.zip", "/clean_trainset_28spk_wav.zip"]
    audio, options = calls[1]
    assert audio == [tmp_path / "VoiceBank/clean_trainset_28spk_wav"]
    assert options["held_out"] == [tmp_path / "VoiceBank/clean_testset_wav"]
    assert [file.speaker for file in find_audio(audio)] == ["p232", "p232", "p257"]
    assert [path.name for path in tmp_path.iterdir()] == ["VoiceBank"]


def test_a_wrong_voicebank_archive_is_refused(voicebank, tmp_path):
    voicebank.body = b"a page that asks you to log in"
    with pytest.raises(InputError, match=r"clean_testset_wav\.zip: .* wrong checksum"):
        corpora.fetch_voicebank(tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_sample_is_small_balanced_labelled_and_credited():
    folder = corpora.sample_folder()
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) <= 3_000_000
    credit = (folder / "SOURCES.md").read_text(encoding="utf-8")
    seconds, labelled = Counter(), 0
    for file in find_audio([folder]):
        assert f"`{file.speaker}`" in credit
        info = soundfile.info(file.path)
        seconds[file.speaker[:2]] += info.duration
        if file.labels:
            labels = read_labels(file.labels, rate=info.samplerate, duration=info.duration)
            assert labels.end[-1] == pytest.approx(info.duration, abs=0.1)
            labelled += 1
    assert seconds["f-"] == pytest.approx(seconds["m-"], rel=0.1)
    assert seconds["f-"] > 120
    assert labelled >= 8
