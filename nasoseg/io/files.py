"""Listing the files under a folder, and reading a zip as one."""

import lzma
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from nasoseg.atomic import scratch_folder
from nasoseg.errors import LeftOut, Place, UserError
from nasoseg.text import respelt

_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir"}
_IMAGE_SUFFIX = re.compile(r"\.(?:nii|nii\.gz|nrrd|nhdr|mh[ad]|dcm|ima)$", re.I)

MAX_UNPACKED_BYTES = 32 * 2**30
MAX_MEMBERS = 500_000
# Scans shrink about threefold and blank masks a thousandfold, so the ratio counts only in a large archive.
MAX_RATIO = 100
ANY_RATIO_BELOW_BYTES = 2**30

_UTF_8_FLAG = 0x800
_TEMPORARY_PREFIX = "nasoseg-unzipped-"
_ZIP_NOTE = ".unpacked-from"


def files_under(root: Path, skip: Path | None = None, unlisted: list[UserError] | None = None) -> list[Path]:
    """Regular files in a fixed order, without hidden and system ones. Links are followed, but not in circles.

    A sub-folder that cannot be listed is an error, which is added to `unlisted` if that is given, and else raised.
    """
    if not root.is_dir():
        return [root] if root.is_file() else []
    files: list[Path] = []
    skipped = real_path(skip) if skip else None
    pending: list[tuple[Path, tuple[Path, ...]]] = [(root, (root.resolve(),))]
    while pending:
        folder, route = pending.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            problem = UserError(folder, "cannot be listed; check its permissions.")
            if unlisted is None or folder == root:
                raise problem from error
            unlisted.append(problem)
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            path = folder / entry.name
            if entry.is_symlink() and not path.exists():
                # Reading it will say that it is missing.
                files += [path] * bool(_IMAGE_SUFFIX.search(entry.name))
            elif entry.is_file():
                files.append(path)
            elif entry.is_dir():
                real = path.resolve()
                if real != skipped and not any(visited.is_relative_to(real) for visited in route):
                    pending.append((path, (*route, real)))
    return sorted(files, key=str)


def real_path(path: Path) -> Path:
    """Like `resolve`, which before Python 3.13 raises on links that go round in a circle."""
    return Path(os.path.realpath(path))


def common_folder(files: list[Path]) -> Path:
    return Path(os.path.commonpath(list({file.parent for file in files})))


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def shown(path: Place) -> str:
    """A path as the user knows it: "007.zip/T1/1.dcm" for a file that was unpacked."""
    return re.sub(rf"^.*{_TEMPORARY_PREFIX}\w+[/\\]", "", str(path))


def lasting_path(path: Path) -> Path:
    """Absolute. For a file that was unpacked it leads through the zip, as /data/007.zip/T1 does."""
    for folder in path.parents:
        if folder.name.startswith(_TEMPORARY_PREFIX) and (folder / _ZIP_NOTE).is_file():
            return Path(os.fsdecode((folder / _ZIP_NOTE).read_bytes()), *path.relative_to(folder).parts[1:])
    return real_path(path) if path.is_dir() else real_path(path.parent) / path.name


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
        (temporary / _ZIP_NOTE).write_bytes(os.fsencode(lasting_path(path)))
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


@contextmanager
def reworded(*, leave_out: bool = False) -> Iterator[None]:
    """Errors name a file by its zip and not by a temporary folder, and become `LeftOut` if asked."""
    try:
        yield
    except UserError as error:
        raise (LeftOut if leave_out else type(error))(shown(error.where), error.problem) from error
