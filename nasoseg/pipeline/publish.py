"""Putting a case's outputs in place, whole or not at all."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nasoseg.atomic import claimed, writing
from nasoseg.errors import UserError
from nasoseg.formats.sources import CaseSource, RefusedCase, where_is
from nasoseg.pipeline.digests import scans_digest
from nasoseg.pipeline.finding import Finding, as_result
from nasoseg.pipeline.output_names import scan_files, with_lasting_names, withdraw_if_changed
from nasoseg.pipeline.outputs import write_contours, write_picture, write_volumes
from nasoseg.pipeline.places import Locator
from nasoseg.pipeline.stopwatch import Stopwatch
from nasoseg.store.case_folder import Replacing, check_replaceable, settle
from nasoseg.store.result import Origin, Result, read_result

Finder = Callable[[CaseSource, Stopwatch], Finding]


@dataclass(frozen=True)
class OutputOptions:
    """`inputs` are the files, other than the scans, that the user named."""

    planning_ct: Path | None = None
    probability: bool = False
    overwrite: bool = False
    inputs: Sequence[Path | None] = ()


def publish_case(
    source: CaseSource | RefusedCase,
    find: Finder,
    output: Path,
    options: OutputOptions,
    tell: Callable[[str], None] = lambda _: None,
) -> Result:
    """Write what `find` finds into `output / result.case`. What the user can mend gives a failed result.

    `tell` hears where the files from before are kept.
    """
    with claimed(output) as work:
        places = Locator([path for path in options.inputs if path], output).places_of(source)
        (source,) = with_lasting_names([source], [places], output)
        folder, staged, origin = output / source.name, work / source.name, Origin(places=places.all)
        replacing = Replacing.sparing([*scan_files([source]), *options.inputs], overwrite=options.overwrite)
        withdraw_if_changed(source, output, work, overwrite=options.overwrite)
        try:
            if isinstance(source, RefusedCase):
                raise source.error
            origin = Origin(places=places.all, scans=scans_digest(source))
            check_replaceable(folder, replacing)
            result = stage_case(source, find, staged, options)
        except UserError as error:
            result = Result(case=source.name, status="failed", error=str(error))
        outcome = settle(staged, folder, result.model_copy(update={"origin": origin}), replacing)
    for note in outcome.notes:
        tell(note)
    return outcome.result


@contextmanager
def withdrawing_if_refused(source: CaseSource | RefusedCase, inputs: Sequence[Path], output: Path) -> Iterator[None]:
    """A refusal before `publish_case` must not leave a result standing whose scans have changed."""
    try:
        yield
    except UserError:
        (named,) = with_lasting_names([source], [Locator(inputs, output).places_of(source)], output)
        if read_result(output / named.name):
            with suppress(UserError), claimed(output) as work:
                withdraw_if_changed(named, output, work, overwrite=False)
        raise


def stage_case(source: CaseSource, find: Finder, staged: Path, options: OutputOptions) -> Result:
    """Write all outputs but result.json into the new folder `staged`, which is left only if they are complete."""
    if options.planning_ct and isinstance(nifti := source.sequences[source.reference], Path):
        raise UserError(where_is(nifti), "is NIfTI, so there is no RTSTRUCT to put on a CT; leave out --planning-ct.")
    watch = Stopwatch()
    finding = find(source, watch)
    try:
        with writing(staged.parent.parent):
            staged.mkdir()
            write_volumes(staged, source, finding, probability=options.probability)
            notes = write_contours(staged, source, finding, options.planning_ct)
            finding = replace(finding, flags=(*finding.flags, *notes))
            watch.lap("write")
            write_picture(staged, finding)
            watch.lap("preview")
        return as_result(finding, watch.seconds)
    except BaseException:
        shutil.rmtree(staged, ignore_errors=True)
        raise
