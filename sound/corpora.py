"""Speech to learn from: the shipped sample, and LibriSpeech or VoiceBank on request."""

import tempfile
from pathlib import Path

import pooch

from .errors import InputError

LIBRISPEECH_URL = "https://www.openslr.org/resources/12/dev-clean.tar.gz"
LIBRISPEECH_SHA256 = "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3"
VOICEBANK_URL = "https://datashare.ed.ac.uk/bitstream/handle/10283/2791/"
VOICEBANK_MD5 = {
    "clean_trainset_28spk_wav": "d2d5a45ec32f8fcbf201bde0447e20ba",
    "clean_testset_wav": "34eb1c0ba7ef667e9b966866c542fc16",
}


def sample_folder() -> Path:
    """The few minutes of speech that ship with the package. `SOURCES.md` there gives the credit."""
    return Path(__file__).parent / "sample"


def fetch_librispeech(cache: Path | None = None) -> Path:
    """The folder of LibriSpeech dev-clean (40 speakers, CC BY 4.0), a 338 MB download on first use.

    `cache` defaults to the user's cache folder for denscomp.
    """
    inside = Path("LibriSpeech", "dev-clean")
    return _fetch(LIBRISPEECH_URL, f"sha256:{LIBRISPEECH_SHA256}", cache, inside, inside)


def fetch_voicebank(cache: Path | None = None) -> tuple[Path, Path]:
    """Dry speech: the folders of Valentini-Botinhao's clean VoiceBank sets (VCTK, CC BY 4.0).

    The first has 28 speakers to learn from, and the second 2 others to hold out. They are a 2.6 GB
    download on first use. `cache` is as for `fetch_librispeech`.
    """
    # The small one first, so that a fault shows early.
    held_out, train = (
        _fetch(f"{VOICEBANK_URL}{name}.zip", f"md5:{md5}", cache, Path("VoiceBank", name), Path())
        for name, md5 in reversed(VOICEBANK_MD5.items())
    )
    return train, held_out


def _fetch(url: str, checksum: str, cache: Path | None, place: Path, inside: Path) -> Path:
    """The folder `place` in the cache, which holds what the archive has at `inside`."""
    cache = Path(cache or pooch.os_cache("denscomp")).expanduser().absolute()
    speech, name = cache / place, url.rpartition("/")[2]
    if speech.is_dir():
        return speech
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # Unpacked aside and then renamed, so that the corpus is either whole or absent.
        with tempfile.TemporaryDirectory(dir=cache, prefix=".unpacking-") as staging:
            unpacked = Path(staging, "archive")
            unpack = pooch.Unzip if name.endswith(".zip") else pooch.Untar
            processor = unpack(extract_dir=str(unpacked.relative_to(cache)))
            pooch.retrieve(url, checksum, name, cache, processor, progressbar=True)
            speech.parent.mkdir(exist_ok=True)
            (unpacked / inside).rename(speech)
        (cache / name).unlink(missing_ok=True)
    except OSError as error:  # The errors of `requests` are among these.
        raise InputError(f"{url}: cannot be fetched into {cache} ({error})") from error
    except ValueError as error:
        raise InputError(f"{url}: the download has the wrong checksum") from error
    return speech
