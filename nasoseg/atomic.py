"""Users' files are safe: outputs appear whole or not at all, replace only earlier outputs, and leave no litter."""

import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from nasoseg.errors import UserError

if TYPE_CHECKING:
    from filelock import BaseFileLock


_TEMPORARY_NAME = re.compile(r"\.nasoseg-[0-9a-f]{12}-.*|nasoseg-[a-z]+-[0-9a-f]{32}(\.in-use)?", re.DOTALL)
_IN_USE = ".in-use"
_LOCK_TAKEN_WITHIN_S = 60
_LOCK_FILE = ".nasoseg.lock"
_LOCK_WAIT_S = 1
# In place of TMPDIR, where workers on other machines must see the scratch folders.
scratch_home: ContextVar[Path | None] = ContextVar("scratch_home", default=None)


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Explain a failure to write `target`."""
    try:
        yield
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise UserError(target, f"cannot be written ({cause}); choose another place for the output.") from error


def check_not_input(targets: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Refuse if a file that is to be replaced or removed is one of the files `inputs`, by whatever link or spelling."""
    if present := {identity: target for target in targets if (identity := _identity(target))}:
        for path in inputs:
            if path and (target := present.get(_identity(path) or (0, 0))):
                raise UserError(target, "is also an input, and those are never changed; put the output elsewhere.")


def check_target(
    target: Path, is_own: Callable[[Path], bool], *, overwrite: bool, inputs: Iterable[Path | None] = ()
) -> None:
    """Refuse to write the file `target` unless it is new, or with `overwrite` an earlier output that is no input.

    `is_own` tells from a file's contents whether nasoseg wrote it. An empty file holds nothing to lose.
    """
    if not os.path.lexists(target):
        return
    check_not_input([target], inputs)
    with writing(target):
        if not (target.is_file() and (not target.stat().st_size or is_own(target))):
            problem = "was not written by nasoseg, so it is never replaced; move it away, or put the output elsewhere."
            raise UserError(target, problem)
    if not overwrite:
        raise UserError(target, "exists already; replace it with `overwrite`, or put the output elsewhere.")


def begins_with(*starts: bytes) -> Callable[[Path], bool]:
    """An `is_own` for files that nasoseg always begins in the same way."""

    def is_own(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(max(map(len, starts))).startswith(starts)

    return is_own


def set_aside(path: Path) -> Path:
    """Keep a file that the user edited as NAME-edited-1.EXT, or under the next free number."""
    stem, dot, suffixes = path.name.partition(".")
    names = (path.with_name(f"{stem}-edited-{number}{dot}{suffixes}") for number in count(1))
    try:
        return path.rename(next(name for name in names if not os.path.lexists(name)))
    except OSError as error:
        raise UserError(path, "was edited and cannot be moved aside; close it, move it away and run again.") from error


def _identity(path: Path) -> tuple[int, int] | str | None:
    try:
        status = path.stat()
    except OSError:
        return None
    # Some network drives number no files.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(path.resolve())


def _lock_of(folder: Path) -> "BaseFileLock":
    from filelock import FileLock  # slow to import, and a run that writes nothing does not need it

    return FileLock(f"{folder}{_IN_USE}", thread_local=False)


def _discard(folder: Path, lock: "BaseFileLock") -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()


@contextmanager
def _temporary(folder: Path, mode: int = 0o777) -> Iterator[Path]:
    """A new folder for the block. The lock beside it, which a kill frees too, tells other runs that it is in use."""
    clear_leftovers(folder.parent)
    lock = _lock_of(folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(NotImplementedError, OSError):  # where nothing can be locked, nothing is cleared
            lock.acquire()
        folder.mkdir(mode)
        yield folder
    finally:
        _discard(folder, lock)


def clear_leftovers(home: Path) -> None:
    """Remove the temporary folders in `home` whose runs were killed. They may hold patients' images."""
    try:
        names = [name for name in os.listdir(home) if _TEMPORARY_NAME.fullmatch(name)]  # noqa: PTH208 (quicker)
    except OSError:
        return
    for path in (home / name for name in names):
        with suppress(NotImplementedError, OSError):
            status = path.lstat()
            is_mine = not hasattr(os, "getuid") or os.getuid() == status.st_uid
            # In a folder that is open to all, a name proves nothing.
            if not is_mine and home.stat().st_mode & stat.S_ISVTX:
                continue
            # A lock without its folder may be one that is just being taken.
            if stat.S_ISDIR(status.st_mode) or time.time() - status.st_mtime > _LOCK_TAKEN_WITHIN_S:
                lock = _lock_of(folder := home / path.name.removesuffix(_IN_USE))
                lock.acquire(blocking=False)
                _discard(folder, lock)


def clear_scratch() -> None:
    with suppress(OSError):
        clear_leftovers(Path(tempfile.gettempdir()))


def scratch_folder(prefix: str) -> AbstractContextManager[Path]:
    """A private folder in TMPDIR that the next run clears if this one is killed. `prefix` is "nasoseg-WORD-"."""
    return _temporary(Path(scratch_home.get() or tempfile.gettempdir(), f"{prefix}{uuid.uuid4().hex}"), 0o700)


@contextmanager
def _staging(target: Path, *, inside: bool = False) -> Iterator[Path]:
    """A hidden folder on `target`'s file system. With `inside`, `target` is a folder and holds it, if it exists."""
    home = target if inside and os.path.exists(target) else target.parent  # noqa: PTH110 (never raises)
    if home == target:
        clear_leftovers(target.absolute().parent)
    with writing(target), _temporary(_staging_in(home, target.name)) as staging:
        yield staging


def staging_beside(target: Path) -> AbstractContextManager[Path]:
    """A hidden folder for the block, which any machine that sees `target` sees too."""
    return _staging(target.resolve())


def remove_whole(folder: Path) -> None:
    """In one step, so that a kill leaves all of it or nothing."""
    if folder.exists():
        with _staging(folder) as discarded:
            folder.rename(discarded / folder.name)


def _staging_in(home: Path, name: str) -> Path:
    return home / f".nasoseg-{uuid.uuid4().hex[:12]}-{name[:40].removesuffix(_IN_USE)}"


@contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Keep other runs out of `folder`, and yield a hidden folder in it for unfinished work."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / _LOCK_FILE)
    with ExitStack() as held:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(lock.acquire(_LOCK_WAIT_S))
            except Timeout as error:
                problem = (
                    "is in use by another run of nasoseg; wait for it to end, or choose another place with `output`."
                )
                raise UserError(folder, problem) from error
            work = held.enter_context(_temporary(_staging_in(folder.absolute(), "work")))
        yield work


def check_writable(folder: Path) -> None:
    """Fail before long work whose results could not be stored in `folder`."""
    with _staging(folder, inside=True):
        pass


def is_occupied(folder: Path) -> bool:
    """Hidden files do not count: a killed run or a file browser leaves those."""
    return folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir())


@contextmanager
def whole_file(target: Path) -> Iterator[Path]:
    """Yield a path to write; it replaces `target` when the block ends without an error."""
    with _staging(target) as staging:
        yield staging / target.name
        (staging / target.name).replace(target)


@contextmanager
def whole_folder(target: Path, *, last: str | None = None) -> Iterator[Path]:
    """Yield a folder to fill; its files move into `target` when the block ends without an error.

    A new folder appears in one step. In an existing one, other files stay, and the file named `last` is absent
    until all the rest are in place, so that it vouches for them.
    """
    with _staging(target, inside=True) as staging:
        yield staging
        if not target.is_dir():
            staging.rename(target)
            return
        if last:
            (target / last).unlink(missing_ok=True)
        for file in sorted(staging.iterdir(), key=lambda file: file.name == last):
            file.replace(target / file.name)


def check_own(checksums: Path, names: Iterable[str]) -> None:
    """Refuse unless the named files beside `checksums` are absent, or still as an earlier run wrote them."""
    for path in _foreign_files(checksums, names):
        raise UserError(path, "was edited, or not written by nasoseg; move it, or add `overwrite`, which renames it.")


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


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
