"""Text files that users give us."""

from pathlib import Path

from nasoseg.errors import UserError

# What Excel and Notepad write in the West and in China. Among all code pages, a few names are too little to go by.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "gb18030"]


def read_text(path: Path) -> str:
    """The text, without a byte-order mark. An OSError is the caller's to explain."""
    from charset_normalizer import from_path  # few commands read any

    # Paths and patterns are no prose, so they are neither refused as messy nor judged as a language.
    text = from_path(path, cp_isolation=_ENCODINGS, threshold=1, language_threshold=1).best()
    if text is None:
        raise UserError(path, "is not plain text in a known encoding; save it as UTF-8.")
    return str(text)
