"""Build the speech sample in sound/sample/ from Debian 12 packages.

apt-get download festvox-ru pocketsphinx-testdata asterisk-core-sounds-{en,es,fr,it,ru}-wav
for package in *.deb; do dpkg-deb -x "$package" unpacked; done
python benchmarks/make_sample.py unpacked
"""

import argparse
import shutil
import zlib
from pathlib import Path

import numpy as np
import soundfile
import soxr

from denscomp.sound.corpora import sample_folder

RATE = 8000
# Asterisk's other prompts include tones and sound effects.
SPOKEN_PROMPTS = ("agent-", "conf", "demo-", "dir-", "priv", "queue-", "vm-")


def read(path: Path) -> np.ndarray:
    if path.suffix == ".raw":
        samples, rate = soundfile.read(
            path, samplerate=16000, channels=1, subtype="PCM_16", endian="LITTLE"
        )
    else:
        samples, rate = soundfile.read(path)
    if rate != RATE:
        samples = soxr.resample(samples, rate, RATE, quality="VHQ")
    return samples / max(1, np.abs(samples).max())  # Resampling can overshoot full scale.


def sentences(folder: Path, seconds: float, prefixes: tuple[str, ...]) -> list[Path]:
    """Recordings of 3 to 8 s that fill `seconds`, in a fixed order that differs by folder."""
    chosen = []
    for path in sorted(
        folder.glob("*.wav"), key=lambda path: zlib.crc32(f"{folder.name}/{path.name}".encode())
    ):
        duration = soundfile.info(path).duration
        if path.name.startswith(prefixes) and 3 <= duration <= min(8, seconds):
            chosen.append(path)
            seconds -= duration
    return chosen


def main(unpacked: Path) -> None:
    asterisk = unpacked / "usr/share/asterisk/sounds"
    festvox = unpacked / "usr/share/festival/voices/russian/msu_ru_nsh_clunits"
    sphinx = unpacked / "usr/share/pocketsphinx/test/data"

    def prompts(voice: str, seconds: float) -> list[Path]:
        return sentences(asterisk / voice, seconds, SPOKEN_PROMPTS)

    speakers = {
        "f-allison": prompts("en_US_f_Allison", 26) + prompts("es_MX_f_Allison", 20),
        "f-ivrvoice": prompts("ru_RU_f_IvrvoiceRU", 46),
        "f-june": prompts("fr_CA_f_June", 46),
        "m-cards": sorted(sphinx.glob("cards/*.wav")),
        "m-carlo": prompts("it_IT_m_Carlo", 42),
        "m-nsh": sentences(festvox / "wav", 74, ("ru_",)),
        "m-sphinx": sorted(sphinx.glob("*.raw")),
    }
    for speaker, paths in speakers.items():
        folder = sample_folder() / speaker
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        seconds = 0.0
        for path in paths:
            language = f"{path.parent.name[:2]}-" if path.is_relative_to(asterisk) else ""
            samples = read(path)
            target = folder / f"{language}{path.stem}.flac"
            soundfile.write(target, samples, RATE, "PCM_16", compression_level=1)
            if path.is_relative_to(festvox):
                shutil.copy(festvox / "lab" / f"{path.stem}.lab", folder)
            seconds += len(samples) / RATE
        print(f"{speaker}: {len(paths)} files, {seconds:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build the shipped speech sample.")
    parser.add_argument("unpacked", type=Path, help="the folder that the packages were unpacked to")
    main(parser.parse_args().unpacked)
