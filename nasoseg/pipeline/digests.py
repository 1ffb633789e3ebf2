"""Digests of contents. Dates would not do: a copy has new ones, and an edit may keep the old."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from nasoseg.case import SEQUENCES, SequenceName
from nasoseg.errors import UserError
from nasoseg.formats.itk_files import data_file_of
from nasoseg.formats.sources import CaseSource, RefusedCase, Source, where_is
from nasoseg.store.model import sha256_of
from nasoseg.store.result import Result
from nasoseg.threads import in_threads


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def scans_digest(source: CaseSource) -> str:
    return _digest_of(source.reference, source.sequences)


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
        return any(_digest_of(result.reference, one) == result.origin.scans for one in choices if one)
    return False


def last_part(where: str) -> str:
    """The file's name, or "series 4"."""
    return re.split(r"[/\\]|, (?=series [\d.]+$)", where)[-1]


def _digest_of(reference: SequenceName | None, sequences: Mapping[SequenceName, Source]) -> str:
    return digest(reference, dict(zip(sequences, in_threads(_contents, sequences.values()), strict=True)))


def _contents(volume: Source) -> object:
    if isinstance(volume, Path):
        header = file_digest(volume)
        return [header, file_digest(voxels)] if (voxels := data_file_of(volume)) else header
    files = dict.fromkeys(plane.path for plane in volume.planes)
    return list(map(file_digest, files)), [plane.frame_number for plane in volume.planes]


def file_digest(file: Path) -> str:
    try:
        return sha256_of(file)
    except OSError as error:
        raise UserError(file, "is missing or may not be read; check the path and its permissions.") from error
