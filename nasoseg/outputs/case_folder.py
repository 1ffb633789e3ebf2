"""A case's output folder. Wherever a run is killed, result.json tells the truth about the files beside it.

Only files that result.json names are ever moved or removed, and only `overwrite` removes any.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from nasoseg.atomic import check_not_input, set_aside, sha256_of, writing
from nasoseg.case import PRIMARY, SEQUENCES, Origin
from nasoseg.discovery.origin import contents_digest, last_part, studies_in
from nasoseg.discovery.sources import CaseSource, RefusedCase, where_is
from nasoseg.errors import UserError
from nasoseg.outputs.result import (
    IDENTIFIERS,
    MASK_FILE,
    OUTDATED,
    OUTPUT_FILES,
    PREVIEW_FILE,
    RESULT_FILE,
    STRUCTURES_FOLDER,
    Result,
    checksums_in,
    is_output_name,
    read_result,
    result_bytes,
    structure_file,
    write_result,
)


@dataclass(frozen=True)
class Outcome:
    """`edited` are the files of a skipped case that the user has changed since; `notes` say where old files went."""

    result: Result
    is_skipped: bool = False
    edited: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Replacing:
    """What a run may do to earlier outputs. `inputs` are the files that it reads, by the folder that holds them."""

    overwrite: bool = False
    inputs: Mapping[str, list[Path]] = field(default_factory=dict)

    @classmethod
    def sparing(cls, inputs: Iterable[Path | None], *, overwrite: bool) -> "Replacing":
        by_folder = defaultdict(list)
        for path in filter(None, inputs):
            for folder in {os.path.realpath(path.parent), str(Path(os.path.realpath(path)).parent)}:
                by_folder[folder].append(path)
        return cls(overwrite, dict(by_folder))

    def check_spares_inputs(self, folder: Path, names: Iterable[str]) -> None:
        paths = [folder / name for name in names]
        for holder in {path.parent for path in paths}:
            check_not_input(paths, self.inputs.get(os.path.realpath(holder), []))


def edited_files(folder: Path, earlier: Result | None) -> list[str]:
    """The outputs in `folder` that are no longer as the run of `earlier` wrote them."""
    written = _written(earlier)
    return [name for name, checksum in _own_files(folder, earlier).items() if (name, checksum) not in written]


def mask_files(folder: Path, result: Result) -> dict[str, Path]:
    """The file that holds each structure now. The primary has two, of which an edited one counts."""
    files = {name: folder / structure_file(name) for name in result.structures}
    primary = next(iter(files), PRIMARY)
    twins = [name for name in (MASK_FILE, structure_file(primary)) if (folder / name).is_file()]
    checksums = {sha256_of(folder / name): name for name in reversed(twins)}
    edited = [name for checksum, name in checksums.items() if checksum != result.sha256.get(name)]
    if len(edited) > 1:
        raise UserError(folder, f"{' and '.join(twins)} were both edited; remove the one that does not count.")
    return files | {primary: folder / (*edited, *twins, MASK_FILE)[0]}


def check_replaceable(folder: Path, replacing: Replacing, new: Sequence[str] = (MASK_FILE, PREVIEW_FILE)) -> None:
    """Refuse unless the earlier outputs in `folder` may go, and no file of the user's has a name among `new`."""
    with writing(folder):
        for path in (folder, *((folder / name).parent for name in new)):
            if os.path.lexists(path) and not path.is_dir():
                raise UserError(path, "is a file where this case's folder belongs; move it away.")
        earlier = read_result(folder)
        own = {name for name, _ in _written(earlier)} | ({RESULT_FILE} if earlier else set())
        replacing.check_spares_inputs(folder, [*own, *new])
        for name in (RESULT_FILE, *new):
            if name not in own and os.path.lexists(folder / name):
                problem = (
                    "is not known as an output of nasoseg, so it is never replaced; move it, or use another `output`."
                )
                raise UserError(folder / name, problem)
        for name in [] if replacing.overwrite else edited_files(folder, earlier):
            raise UserError(folder / name, "was edited; move it away, or add `overwrite`, which renames it.")


def settle(staged: Path, folder: Path, result: Result, replacing: Replacing) -> Outcome:
    """Move the outputs in `staged` to `folder`, or record there that the case failed."""
    try:
        with writing(folder):
            staged.mkdir(exist_ok=True)
            new = [MASK_FILE, PREVIEW_FILE, *checksums_in(staged)]
            if result.status == "failed":
                new += [_renamed(name, OUTDATED) for name, _ in _written(read_result(folder))]
            check_replaceable(folder, replacing, new)
            return _move_in(staged, folder, result, overwrite=replacing.overwrite)
    except UserError as error:
        # The folder itself may be what failed; the caller still gets the first cause.
        return Outcome(Result(case=result.case, status="failed", error=result.error or str(error)))


def withdraw(folder: Path, earlier: Result, work: Path, *, overwrite: bool) -> None:
    """Stop vouching for outputs whose scans have changed. The files stay until a run can replace them."""
    withdrawn = Result(
        case=earlier.case,
        status="failed",
        error=f"{folder}: the input has changed since these outputs were made; outline it again.",
        **earlier.model_dump(include=set(IDENTIFIERS)),
        reference=earlier.reference,
        sha256=earlier.sha256,
        origin=earlier.origin,
    )
    # A folder that cannot be written fails its case later, with the cause.
    with suppress(OSError):
        if not overwrite:
            _keep_record(folder, earlier, _prefix_for(folder, earlier), work)
        _write_record(folder / RESULT_FILE, result_bytes(withdrawn), work)


def amend(folder: Path, result: Result, work: Path) -> None:
    """Record what is now known of a case whose outputs stay. A folder that cannot be written stays as it is."""
    with suppress(OSError):
        _write_record(folder / RESULT_FILE, result_bytes(result), work)


def _written(earlier: Result | None) -> list[tuple[str, str]]:
    """A result.json that names other files has no power over them."""
    named = [*earlier.sha256.items(), *earlier.incoming_sha256.items()] if earlier else []
    return [(name, checksum) for name, checksum in named if is_output_name(name)]


def _renamed(name: str, prefix: str) -> str:
    return prefix + name.removeprefix(OUTDATED)


def _own_files(folder: Path, earlier: Result | None) -> dict[str, str]:
    return {name: sha256_of(folder / name) for name in dict(_written(earlier)) if (folder / name).is_file()}


def _move_in(staged: Path, folder: Path, result: Result, *, overwrite: bool) -> Outcome:
    if not folder.is_dir():
        result = write_result(staged, result)
        staged.rename(folder)
        return Outcome(result)
    earlier, has_failed, notes = read_result(folder), result.status == "failed", []
    for name in edited_files(folder, earlier):
        notes.append(f"{folder / name} was edited, and is kept as {set_aside(folder / name).name}.")
    present, incoming = _own_files(folder, earlier), checksums_in(staged)
    places = result.origin.places
    if earlier and has_failed and not studies_in(places):
        # Unreadable files name no patient, and the folder must not pass to the next one.
        places += tuple(sorted(studies_in(earlier.origin.places)))

    # A failed rerun keeps the earlier outputs, under names that cannot pass for current.
    kept = {name: _renamed(name, OUTDATED) for name in present} if has_failed else {}
    outdated = {new: present[old] for old, new in kept.items()}
    is_lost = not set(present.values()) <= set(incoming.values())
    if earlier and not overwrite and (is_lost or earlier.status == "failed"):
        _keep_record(folder, earlier, prefix := _prefix_for(folder, earlier), staged)
        if present and not has_failed:
            kept = {name: _renamed(name, prefix) for name in present}
            notes.append(f"The outputs from before are kept as {folder / prefix}*.")
    unfinished = Result(
        case=result.case,
        status="failed",
        error=result.error or f"{folder}: a run was stopped while it replaced these outputs; run it again.",
        sha256=present,
        incoming_sha256=incoming | outdated,
        origin=Origin(places=places),
    )
    _write_record(folder / RESULT_FILE, result_bytes(unfinished), staged)
    for name in present:
        if name in kept:
            _move(folder / name, folder / kept[name])
        else:
            (folder / name).unlink()
    for name in incoming:
        _move(staged / name, folder / name)
    for holder in {(folder / name).parent for name, _ in _written(earlier)} - {folder}:
        with suppress(OSError):  # it stays if it holds anything
            holder.rmdir()
    origin = replace(result.origin, places=places)
    result = result.model_copy(update={"sha256": incoming | outdated, "origin": origin})
    _write_record(folder / RESULT_FILE, result_bytes(result), staged)
    return Outcome(result, notes=tuple(notes))


def _move(file: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    file.replace(target)


def _prefix_for(folder: Path, earlier: Result) -> str:
    """Such as "earlier-1-": the first that is free, or under which only the record of these outputs lies so far."""

    def fits(prefix: str) -> bool:
        record = folder / (prefix + RESULT_FILE)
        if any(os.path.lexists(folder / (prefix + name)) for name in (*OUTPUT_FILES, STRUCTURES_FOLDER)):
            return False
        return not os.path.lexists(record) or any(one.encode() in record.read_bytes() for _, one in _written(earlier))

    return next(filter(fits, (f"earlier-{number}-" for number in count(1))))


def _keep_record(folder: Path, earlier: Result, prefix: str, work: Path) -> None:
    if earlier.status != "failed":
        _write_record(folder / (prefix + RESULT_FILE), (folder / RESULT_FILE).read_bytes(), work)


def _write_record(path: Path, content: bytes, work: Path) -> None:
    (work / RESULT_FILE).write_bytes(content)
    (work / RESULT_FILE).replace(path)


def is_made_from(result: Result, source: CaseSource | RefusedCase) -> bool:
    """Whether the scans of `result` are still among this case's, unchanged, whichever are chosen now."""
    chosen = source.sequences if isinstance(source, CaseSource) else {}
    found = {last_part(where_is(one.source)): one.source for one in source.verdicts}
    named = {name: last_part(result.series[name].source) for name in SEQUENCES if name in result.series}
    former = {
        name: chosen[name] if name in chosen and last_part(where_is(chosen[name])) == part else found[part]
        for name, part in named.items()
        if part in found
    }
    with suppress(UserError):
        choices = [chosen] if former == chosen else [chosen, former]
        return any(contents_digest(result.reference, one) == result.origin.scans for one in choices if one)
    return False
