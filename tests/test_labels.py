import codecs
import re
import struct

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from denscomp.sound import FrontEnd, InputError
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
    return text + (
        re.sub(r"(?m)^[a-z: ]+ = |^\w+ \[\d*\]:\n|^tiers\? ", "", body) if short else body
    )


def chronological(tiers):
    text = f'"Praat chronological TextGrid text file"\n0 1   ! Time domain.\n{len(tiers)} ! "3"\n'
    for name, entries in tiers.items():
        text += f'"{"TextTier" if entries is POINTS else "IntervalTier"}" "{name}" 0 1\n'
    rows = [(*entry, i) for i, entries in enumerate(tiers.values(), start=1) for entry in entries]
    for *times, name, i in sorted(rows, key=lambda row: row[0]):
        text += f'\n! tier {i}:\n{i} {" ".join(map(str, times))}\n    "{name}"\n'
    return text


def binary(tiers):
    def text(name):
        if name.isascii():
            return struct.pack(">H", len(name)) + name.encode()
        return struct.pack(">HH", 0xFFFF, len(name)) + name.encode("utf-16-be")

    content = b"ooBinaryFile\x08TextGrid" + struct.pack(">dd?i", 0, 1, True, len(tiers))
    for name, entries in tiers.items():
        content += b"\x08TextTier" if entries is POINTS else b"\x0cIntervalTier"
        content += text(name) + struct.pack(">ddi", 0, 1, len(entries))
        for *times, label in entries:
            content += struct.pack(f">{len(times)}d", *times) + text(label)
    return content


TIERS = {"words": WORDS, "pitch": POINTS, "phones": PHONES}
FILES = {
    "timit.PHN": "0 4000 sil\n4000 8000 hh\n8000 16000 iy\n",
    "festival.lab": "separator ;\nnfields 1\n#\n0.25 125 sil\n0.5 125 hh\n1.0 125 iy\n",
    "htk.lab": "0 2500000 sil -8.1\n2500000 5000000 hh -2 he\n5000000 10000000 iy -7\n",
    "seconds.LAB": "0\t0.25\tsil\n0.25\t0.5\thh\n0.5\t0.5\tsp\n0.5\t1\tiy\n",
    "buckeye.phones": "signal a\nseparator ;\n#\n .25 122 sil\n .5 122 hh; *\n 1 122 iy+1\n",
    "biphones.lab": "0 .25 sil[2]\n.25 .5 hh+iy\n.5 1 hh-iy[3]\n",
    "master.lab": '#!MLF!#\n"*/a.lab"\n0 .25 sil\n.25 .5 hh\n.5 1 iy\n///\n0 1 sil\n.\n',
    "chronological.TextGrid": chronological(TIERS),
    "exponents.TextGrid": textgrid({"phones": [("0e0", "2.5e-01", "sil"), *PHONES[1:]]}),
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


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.floats(-1, 0.9) | st.just(1e-5), min_size=1, max_size=5, unique=True).map(sorted),
    st.lists(st.text('aS"!=[1] ə\n𝼀', min_size=1).map(str.strip).filter(bool), min_size=5),
)
def test_every_form_of_textgrid_keeps_any_time_and_name(tmp_path, starts, names):
    phones = list(zip(starts, [*starts[1:], 1], names, strict=False))
    quoted = TIERS | {"phones": [(a, b, name.replace('"', '""')) for a, b, name in phones]}
    forms = textgrid(quoted), textgrid(quoted, short=True), chronological(quoted)
    for content in (*forms, binary(TIERS | {"phones": phones})):
        assert read(tmp_path / "a.TextGrid", content) == phones


@pytest.mark.parametrize(
    "form", [textgrid, lambda tiers: textgrid(tiers, short=True), chronological, binary]
)
def test_a_textgrid_cut_short_anywhere_is_refused(tmp_path, form):
    content = form({"phones": PHONES})
    for length in range(0, len(content) - 1, 3):
        with pytest.raises(InputError, match=r"a\.TextGrid: (is not a whole|has no|holds no)"):
            read(tmp_path / "a.TextGrid", content[:length])


def test_an_extracted_textgrid_starts_with_its_audio(tmp_path):
    text = textgrid({"phones": [(a + 8, b + 8, name) for a, b, name in PHONES]})
    text = text.replace("xmin = 0\nxmax = 1\n", "xmin = 8\nxmax = 9\n")
    assert read(tmp_path / "a.TextGrid", text) == PHONES


def test_another_encoding_costs_nothing_outside_the_phones(tmp_path):
    text = textgrid(TIERS | {"words": [(0, 1, "été")]})
    assert read(tmp_path / "a.TextGrid", text.encode("latin-1")) == PHONES


@given(st.lists(st.sampled_from(["S", "s", "IH1", "spn", "@", "{", "t_S", "ax-h"]), min_size=1))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_a_phone_is_spelt_alike_whatever_else_its_file_holds(tmp_path, names):
    text = "".join(f"{i / 99} {(i + 1) / 99} {name}\n" for i, name in enumerate(names))
    assert [name for _, _, name in read(tmp_path / "a.lab", text)] == names


def test_htk_states_take_the_name_of_their_phone(tmp_path):
    text = "0 .2 s2 -5.1 sil -9\n.2 .4 s2 -3 sil-hh+iy -9 he\n.4 .6 s3 -2\n.6 1 s2 -1e3 s-ax-h+t\n"
    assert [name for _, _, name in read(tmp_path / "a.lab", text)] == ["sil", "hh", "hh", "ax-h"]


@pytest.mark.parametrize("tier", ["{} - phones", "phones@{}", "Phone_{}"])
def test_each_speaker_s_phones_count_where_no_other_speaks(tmp_path, tier):
    tiers = {
        tier.format("A"): [(0, 0.1, "sil"), (0.1, 0.3, "a"), (0.3, 0.6, "b"), (0.6, 1, "sil")],
        "A - words": WORDS,
        tier.format("B"): [(0, 0.2, ""), (0.2, 0.5, "sp"), (0.5, 0.9, "c"), (0.9, 1, "")],
        tier.format("C"): [(0, 1, "")],
    }
    assert read(tmp_path / "a.TextGrid", textgrid(tiers)) == [
        (0, 0.1, "sil"),
        (0.1, 0.3, "a"),
        (0.3, 0.5, "b"),
        (0.6, 0.9, "c"),
        (0.9, 1, "sil"),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.lab", "will we ever forget it"),
        ("a.lab", "1 2 3 go"),
        ("a.phn", "0 99999 a"),
        ("a.TextGrid", textgrid({"ann": [(0, 0.5, "go on"), (0.5, 1, "I do")]})),
        ("a.TextGrid", textgrid({"ann": [(0, 1, "no")]})),
        ("a.TextGrid", textgrid({"ann": [(0, 0.5, "你"), (0.5, 1, "好")]})),
        ("a.TextGrid", textgrid({"segments": [(0, 0.5, "never"), (0.5, 1, "mind")]})),
        ("a.TextGrid", textgrid({"words": [(0, 0.1, "it"), (0.1, 0.2, "is")]})),
        ("a.TextGrid", textgrid({"phones": [(0, 1, " ")], "words": WORDS})),
        ("a.TextGrid", ""),
    ],
)
def test_labels_of_no_use_cost_one_warning_and_no_segment(tmp_path, caplog, rng, name, content):
    soundfile.write(tmp_path / "a.wav", rng.normal(size=8000) / 9, 8000, "FLOAT")
    (tmp_path / name).write_text(content, "utf-8")
    assert FrontEnd.create(8000, 20).segments(tmp_path).phone.tolist() == [""] * 50
    [message] = caplog.messages
    assert name in message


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
        ("a.lab", "HE TURNED SHARPLY", "holds a transcript, with no times"),
        ("a.lab", "0 .5 never\n.5 1 forget", "holds words, not phones"),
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
    assert is_silence(["spn", "{B_TRANS}", "VOCNOISE", "<p:>", "<EXCLUDE-name>", "SIL_S"]).all()
    assert not is_silence(["s", "p", "h", "aa", "{", "}", "t_S", "b_<"]).any()
