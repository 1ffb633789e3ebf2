"""Users' text on its way in and out, and the wording of lists."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from nasoseg.errors import UserError

# What Excel and Notepad write in the West and in China. Among all code pages, a few names are too little to go by.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "gb18030"]

_HIGH_BYTES = re.compile(rb"[\x80-\xff]{3}")  # no Western word has three accented letters in a row


def read_text(path: Path) -> str:
    """The text, without a byte-order mark. An OSError is the caller's to explain."""
    from charset_normalizer import from_path  # few commands read any

    # Paths and patterns are no prose, so they are neither refused as messy nor judged as a language.
    text = from_path(path, cp_isolation=_ENCODINGS, threshold=1, language_threshold=1).best()
    if text is None:
        raise UserError(path, "is not plain text in a known encoding; save it as UTF-8.")
    return str(text)


def respelt(text: str, read_as: str) -> str:
    """Chinese systems write GBK, or UTF-8, where a format provides for the Western code page `read_as`."""
    with suppress(UnicodeError):
        raw = text.encode(read_as, "surrogateescape")
        if _HIGH_BYTES.search(raw):
            is_utf_8 = raw.decode(errors="ignore").encode() == raw
            return raw.decode("utf-8" if is_utf_8 else "gb18030")
    return text


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Items with equal keys, in the order in which they first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def listed(items: Iterable[object], conjunction: str = "and") -> str:
    """Such as "a, b and c". Past six, only five are named."""
    *others, last = texts if len(texts := list(map(str, items))) <= 6 else [*texts[:5], f"{len(texts) - 5} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(others), last]))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def numbered(name: str, joint: str = "-") -> Iterator[str]:
    """The name, then "name-2" and so on: the candidates for one that is free."""
    return chain([name], (f"{name}{joint}{number}" for number in count(2)))


def claim_name(name: str, taken: set[str], joint: str = "-") -> str:
    """The first candidate that is not in `taken` in any letter case, to which it is added."""
    name = next(one for one in numbered(name, joint) if one.casefold() not in taken)
    taken.add(name.casefold())
    return name


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    """With the byte-order mark without which Excel takes the system's old code page. Text stays text."""
    text = io.StringIO()
    csv.writer(text).writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


def as_list(given: object) -> list[Any]:
    """An option that may be left out, given once, or repeated."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
