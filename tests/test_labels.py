import codecs
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from denscomp.sound.errors import InputError
from denscomp.sound.labels import Labels, is_silence, read_labels

PHONES = [(0, 0.25, "sil"), (0.25, 0.5, "hh"), (0.5, 1, "iy")]
WORDS = [(0, 0.25, ""), (0.25, 1, "he")]
POINTS = [(0.6, "120")]


def textgrid(tiers, short=False):
    text = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n'
    body = f"xmin = 0\nxmax = 1\ntiers? <exists>\nsize = {len(tiers)}\nitem []:\n"
    for i, (name, entries) in enumerate(tiers.items(), start=1):
        kind, word, fields = (
            ("TextTier", "points", 'number = {}\nmark = "{}"\n')
            if entries is POINTS
            else ("IntervalTier", "intervals", 'xmin = {}\nxmax = {}\ntext = "{}"\n')
        )
        body += f'item [{i}]:\nclass = "{kind}"\nname = "{name}"\nxmin = 0\nxmax = 1\n'
        body += f"{word}: size = {len(entries)}\n"
        for j, entry in enumerate(entries, start=1):
            body += f"{word} [{j}]:\n" + fields.format(*entry)
    return text + (re.sub(r".* = |.*\]:\n|tiers\? ", "", body) if short else body)


TIERS = {"words": WORDS, "pitch": POINTS, "phones": PHONES}
FILES = {
    "timit.PHN": "0 4000 sil\n4000 8000 hh\n8000 16000 iy\n",
    "festival.lab": "separator ;\nnfields 1\n#\n0.25 125 sil\n0.5 125 hh\n1.0 125 iy\n",
    "htk.lab": "0 2500000 sil -8.1\n2500000 5000000 hh -2 he\n5000000 10000000 iy -7\n",
    "seconds.LAB": "0\t0.25\tsil\n0.25\t0.5\thh\n0.5\t0.5\tsp\n0.5\t1\tiy\n",
    "upper.lab": "0 0.25 SIL\n0.25 0.5 HH\n0.5 1 IY\n",
    "hts.lab": "0 .25 x^x-sil+hh=iy/B:x-x+1\n.25 .5 sil-hh+iy\n.5 1 sil^hh-iy+t=er@2_1/A:0-1+2\n",
    "long.TextGrid": textgrid(TIERS),
    "short.textgrid": textgrid(TIERS, short=True),
    "rounded.TextGrid": textgrid({"any": [(0, 0.2500001, "sil"), *PHONES[1:]]}),
}
SAVED_AS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "utf-16 le": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "utf-16 be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


def read(path, content, rate=16000, tier=None):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    labels = read_labels(path, rate=rate, duration=1.0, tier=tier)
    return list(zip(labels.start, labels.end, labels.phones, strict=True))


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_labels(tmp_path, caplog, name, saved_as):
    assert read(tmp_path / name, SAVED_AS[saved_as](FILES[name])) == PHONES
    assert not caplog.records


def test_names_keep_meaningful_case_and_hyphens(tmp_path):
    intervals = read(tmp_path / "a.lab", "0 .2 S\n.2 .4 s\n.4 .6 ax-h\n.6 1 ə\n")
    assert [name for _, _, name in intervals] == ["S", "s", "ax-h", "ə"]


def test_timit_labels_of_resampled_audio_are_noticed(tmp_path, caplog):
    with pytest.raises(InputError, match=r"end at 2\.00 s and the audio at 1\.00 s"):
        read(tmp_path / "a.phn", FILES["timit.PHN"], rate=8000)
    read(tmp_path / "a.phn", FILES["timit.PHN"], rate=44100)
    assert "samples at 44100 Hz" in caplog.text


def test_a_tier_is_chosen_by_name(tmp_path):
    path, text = tmp_path / "a.TextGrid", textgrid(TIERS)
    assert read(path, text, tier="Words") == WORDS[1:]
    with pytest.raises(InputError, match="named 'pitch'; give --tier one of 'words', 'phones'"):
        read(path, text, tier="pitch")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.lab", "", "holds no labels"),
        ("a.lab", "HE TURNED SHARPLY", "line 1 should hold two numbers"),
        ("a.lab", "0 0.5 a\n\n0,5 1 b", "line 3 .*0,5"),
        ("a.lab", "0 0.6 a\n0.5 1 b", "'b' at 0.5 s overlaps"),
        ("a.lab", "#\n0.5 125 a\n0.4 125 b", "'b' cannot run from 0.5 s to 0.4 s"),
        ("a.lab", "0 nan a", "'a' cannot run"),
        ("a.lab", "0 250 a\n250 1000 b", ".*other units"),
        ("a.lab", "0 1 é".encode("latin-1"), ".*save it as UTF-8"),
        ("a.wrd", "0 16000 he", "labels must be"),
        ("a.TextGrid", "0 1 a", "is not a whole TextGrid"),
        ("a.TextGrid", textgrid(TIERS)[:-20], "is not a whole TextGrid"),
        ("a.TextGrid", textgrid({"phones": POINTS}), "has no interval tier"),
        ("a.TextGrid", textgrid({"one": PHONES, "two": WORDS}), ".*--tier"),
        ("a.TextGrid", textgrid({"A - phones": PHONES, "B - phones": PHONES}), ".*--tier"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=f"{name}: {cause}"):
        read(tmp_path / name, content)


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.integers(0, 20), min_size=2, max_size=12, unique=True).map(sorted), st.data())
def test_at_agrees_with_a_search_of_every_interval(edges, data):
    kept = sorted(data.draw(st.sets(st.integers(0, len(edges) - 2), min_size=1)))
    intervals = [(edges[i], edges[i + 1], f"p{i}") for i in kept]
    labels = Labels(*map(np.array, zip(*intervals, strict=True)))
    times = np.arange(-1, 22, 0.5)
    expected = ["".join(name for start, end, name in intervals if start <= t < end) for t in times]
    assert labels.at(times).tolist() == expected


def test_pauses_and_gaps_are_silence():
    assert is_silence(["pau", "SIL", "h#", "sp", "epi", ""]).all()
    assert not is_silence(["s", "p", "h", "aa"]).any()
