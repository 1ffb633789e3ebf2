"""The files that every run writes afresh, told by their checksums from those that the user wrote or edited."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from nasoseg.atomic import set_aside, whole_file
from nasoseg.errors import UserError


def check_own(checksums: Path, names: Iterable[str]) -> None:
    """Refuse unless the named files beside `checksums` are absent, or still as an earlier run wrote them."""
    for path in _foreign_files(checksums, names):
        raise UserError(path, "was edited, or not written by nasoseg; move it, or add --overwrite, which renames it.")


def write_own(checksums: Path, contents: Mapping[str, bytes]) -> None:
    """A file that the user wrote or changed is kept, as NAME-edited-1 and so on."""
    for path in _foreign_files(checksums, contents):
        set_aside(path)
    # The old checksums stay until all files are in place, so that a run killed in between can be repeated.
    new = sorted(map(_checksum, contents.values()))
    _write(checksums, "\n".join([*_known(checksums), *new]).encode())
    for name, content in contents.items():
        _write(checksums.parent / name, content)
    _write(checksums, "\n".join(new).encode())


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _known(checksums: Path) -> list[str]:
    with suppress(OSError):
        return checksums.read_text("ascii", "ignore").split()
    return []


def _foreign_files(checksums: Path, names: Iterable[str]) -> list[Path]:
    known = _known(checksums)
    present = [path for name in names if (path := checksums.parent / name).exists()]
    return [path for path in present if not (path.is_file() and _checksum(path.read_bytes()) in known)]


def _write(path: Path, content: bytes) -> None:
    with whole_file(path) as staged:
        staged.write_bytes(content)
