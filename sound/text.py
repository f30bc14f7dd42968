"""Text files, as people and programs save them."""

import csv
import io
from pathlib import Path

import webencodings

from .errors import InputError

UNREADABLE = "\N{REPLACEMENT CHARACTER}"


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def decoded(content: bytes) -> str:
    """From UTF-8, or what a byte-order mark declares. Other bytes become `UNREADABLE`.

    They then cost nothing where they stand in a part of the file that is not used.
    """
    return webencodings.decode(content, "utf-8", errors="replace")[0]


def check_readable(path: object, text: str) -> None:
    if UNREADABLE in text or "\0" in text:
        raise InputError(f"{path}: is not UTF-8 or UTF-16 text; save it as UTF-8")


def table_rows(table: Path) -> list[list[str]]:
    text = decoded(read_bytes(table))
    if "\0" in text:
        raise InputError(f"{table}: is not a table in text; save it as CSV, in UTF-8")
    # `csv.Sniffer` is misled by a title above the table. Spaces serve Kaldi's utt2spk.
    lines = list(filter(str.strip, text.splitlines()))
    counts = {sign: sum(sign in line for line in lines) for sign in "\t;,|"}
    delimiter = (
        max(counts, key=counts.__getitem__) if 2 * max(counts.values()) >= len(lines) else " "
    )
    try:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows = [[cell.strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise InputError(f"{table}: is not a table ({error})") from error
    return list(filter(any, rows))
