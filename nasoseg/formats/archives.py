"""Zip archives, read as folders."""

import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path, PureWindowsPath

from nasoseg.atomic import scratch_folder
from nasoseg.errors import UserError
from nasoseg.formats.names import respelt

MAX_UNPACKED_BYTES = 32 * 2**30
MAX_MEMBERS = 500_000
# Scans shrink about threefold and blank masks a thousandfold, so the ratio counts only in a large archive.
MAX_RATIO = 100
ANY_RATIO_BELOW_BYTES = 2**30

_UTF_8_FLAG = 0x800
_TEMPORARY_PREFIX = "nasoseg-unzipped-"


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def shown(path: str | PathLike[str]) -> str:
    """A path as the user knows it: "007.zip/T1/1.dcm" for a file that was unpacked."""
    return re.sub(rf"^.*{_TEMPORARY_PREFIX}\w+[/\\]", "", str(path))


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A folder or a file as it is; a zip as a temporary folder of the same name."""
    if not path.exists():
        cause = "is a link that leads nowhere, or round in a circle" if path.is_symlink() else "does not exist"
        raise UserError(path, f"{cause}; check the path.")
    if not is_zip(path):
        yield path
        return
    with scratch_folder(_TEMPORARY_PREFIX) as temporary:
        folder = temporary / path.name
        folder.mkdir()
        try:
            _unpack(path, folder)
        except (RuntimeError, NotImplementedError) as error:
            raise UserError(path, "needs a password or a rare compression method; unpack it first.") from error
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
            raise UserError(path, "is truncated, damaged or not a zip; copy it again.") from error
        except OSError as error:
            cause = (error.strerror or str(error)).lower()
            raise UserError(path, f"cannot be unpacked ({cause}); unpack it first and give the folder.") from error
        yield folder


def _unpack(path: Path, folder: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not _name_of(member).endswith(("/", "\\"))]
        _check_size(path, members, shutil.disk_usage(folder).free)
        targets = [folder.joinpath(*_parts_inside(_name_of(member), path)) for member in members]
        for number, (member, target) in enumerate(zip(members, targets, strict=True)):
            if target.exists():  # a zip may hold two files of one name
                target = target.with_name(f"{number}-{target.name}")
            target.parent.mkdir(parents=True, exist_ok=True)
            # zipfile stops at the declared size, and a link becomes a plain file.
            with archive.open(member) as source, target.open("xb") as copy:
                shutil.copyfileobj(source, copy)


def _name_of(member: zipfile.ZipInfo) -> str:
    return member.filename if member.flag_bits & _UTF_8_FLAG else respelt(member.filename, "cp437")


def _check_size(path: Path, members: list[zipfile.ZipInfo], free_bytes: int) -> None:
    size = sum(member.file_size for member in members)
    limit = min(MAX_UNPACKED_BYTES, max(ANY_RATIO_BELOW_BYTES, MAX_RATIO * path.stat().st_size))
    if size > limit or len(members) > MAX_MEMBERS:
        raise UserError(
            path,
            f"unpacks to {size / 2**30:.1f} GiB in {len(members):,} files, past the limit of {limit / 2**30:.1f} GiB "
            f"and {MAX_MEMBERS:,} files for a zip of its size; if you trust it, unpack it first and give the folder.",
        )
    if size > free_bytes:
        raise UserError(path, f"needs {size / 2**30:.1f} GiB to unpack; set TMPDIR to a disk with that much room.")


def _parts_inside(name: str, archive: Path) -> tuple[str, ...]:
    member = PureWindowsPath(name)  # takes both kinds of slash
    if member.anchor or ".." in member.parts or any(PureWindowsPath(part).drive for part in member.parts):
        raise UserError(archive, f"holds {name!r}, which points outside the archive; zip the patient's folder again.")
    return member.parts
