"""Listing the files under a folder."""

import os
import re
from pathlib import Path

from nasoseg.errors import UserError

_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir"}
_IMAGE_SUFFIX = re.compile(r"\.(?:nii|nii\.gz|nrrd|nhdr|mh[ad]|dcm|ima)$", re.I)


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
