"""Speech to learn from: the shipped sample, and LibriSpeech on request."""

import tempfile
from pathlib import Path

import pooch

from .errors import InputError

LIBRISPEECH_URL = "https://www.openslr.org/resources/12/dev-clean.tar.gz"
LIBRISPEECH_SHA256 = "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3"


def sample_folder() -> Path:
    """The few minutes of speech that ship with the package. `SOURCES.md` there gives the credit."""
    return Path(__file__).parent / "sample"


def fetch_librispeech(cache: Path | None = None) -> Path:
    """The folder of LibriSpeech dev-clean (40 speakers, CC BY 4.0), a 338 MB download on first use.

    `cache` defaults to the user's cache folder for denscomp.
    """
    cache = Path(cache or pooch.os_cache("denscomp")).expanduser().absolute()
    speech = cache / "LibriSpeech" / "dev-clean"
    if speech.is_dir():
        return speech
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # Unpacked aside and then renamed, so that the corpus is either whole or absent.
        with tempfile.TemporaryDirectory(dir=cache, prefix=".unpacking-") as staging:
            pooch.retrieve(
                LIBRISPEECH_URL,
                known_hash=f"sha256:{LIBRISPEECH_SHA256}",
                fname="dev-clean.tar.gz",
                path=cache,
                processor=pooch.Untar(extract_dir=Path(staging).name),
                progressbar=True,
            )
            speech.parent.mkdir(exist_ok=True)
            (staging / speech.relative_to(cache)).rename(speech)
    except OSError as error:  # The errors of `requests` are among these.
        raise InputError(f"{LIBRISPEECH_URL}: cannot be fetched into {cache} ({error})") from error
    except ValueError as error:
        raise InputError(f"{LIBRISPEECH_URL}: the download has the wrong checksum") from error
    return speech
