"""From what the user names to cases, labelled or not, whichever way they are laid out."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from nasoseg.datasets.case_list import is_case_list, read_case_list, read_listed_scans
from nasoseg.datasets.folders import open_folders
from nasoseg.datasets.labelled import LabelledSource
from nasoseg.datasets.nnunet import find_description, images_to_segment, open_dataset, open_images
from nasoseg.datasets.public_npc import find_public_patients, read_public_set
from nasoseg.discovery.cases import RESERVED_NAMES, open_cases
from nasoseg.discovery.names import safe_name
from nasoseg.discovery.sources import CaseSource, RefusedCase, SequenceChoice
from nasoseg.errors import Tell, UserError, unheard
from nasoseg.io.files import files_under, is_zip, reworded, unpacked
from nasoseg.text import claim_name


@contextmanager
def open_cohort(
    data: Path,
    choice: SequenceChoice = SequenceChoice(),  # noqa: B008 (frozen)
    tell: Tell = unheard,
) -> Iterator[list[LabelledSource | RefusedCase]]:
    """Every case in a folder, a zip or a CSV list; temporary files live until the block ends.

    A refusal whose error is a `LeftOut` need only be reported; any other is for the user to mend.
    `tell` hears what a list or a data set holds that is not read.
    """
    with ExitStack() as temporary:
        with reworded():
            root = temporary.enter_context(unpacked(data))
            files = files_under(root)
            if is_case_list(root):
                cohort = read_case_list(root, choice, temporary, tell)
            elif description := find_description(files):
                cohort = open_dataset(description, choice, temporary, tell)
            elif patients := find_public_patients(files):
                cohort = read_public_set(patients, files, choice)
            else:
                cohort = open_folders(root, files, choice, temporary)
        yield cohort


def open_listed_scans(
    path: Path, choice: SequenceChoice, temporary: ExitStack, tell: Tell
) -> list[CaseSource | RefusedCase] | None:
    """The cases of a list or of nnU-Net's images, labelled or not. None if `path` is neither."""
    if is_case_list(path):
        return read_listed_scans(path, choice, temporary, tell)
    if folder := images_to_segment(path, tell):
        return open_images(folder, choice, temporary)
    return None


@contextmanager
def open_inputs(
    inputs: Sequence[Path],
    choice: SequenceChoice,
    output: Path,
    tell: Tell = unheard,
) -> Iterator[list[CaseSource | RefusedCase]]:
    """As `open_cases`, with lists and nnU-Net's images too. Among several inputs, a useless one fails alone.

    `tell` hears what a list or a data set holds that is not read.
    """
    if len(inputs) > 1:
        inputs = [path for path in inputs if path.resolve() != output.resolve()]
    with ExitStack() as archives:
        listed = {path: _listed(path, choice, archives, tell, is_alone=len(inputs) == 1) for path in inputs}
        others = [path for path in inputs if listed[path] is None]
        sources = _found(others, choice, output, archives, is_alone=len(inputs) == 1) if others or not inputs else []
        # Lists name their cases without knowing of each other.
        taken = {source.name.casefold() for source in sources} | RESERVED_NAMES
        for source in (source for cases in listed.values() for source in cases or ()):
            sources.append(replace(source, name=claim_name(safe_name(source.name), taken)))
        yield sources


def _listed(
    path: Path, choice: SequenceChoice, archives: ExitStack, tell: Tell, *, is_alone: bool
) -> list[CaseSource | RefusedCase] | None:
    try:
        return open_listed_scans(path, choice, archives, tell)
    except UserError as error:
        if is_alone:
            raise
        return [RefusedCase(path.absolute().stem, error)]


def _found(
    inputs: Sequence[Path], choice: SequenceChoice, output: Path, archives: ExitStack, *, is_alone: bool
) -> list[CaseSource | RefusedCase]:
    try:
        return archives.enter_context(open_cases(inputs, choice, skip=output))
    except UserError as error:
        # A damaged zip is a failed case even alone, so that its earlier result is outdated.
        is_of_a_case = (inputs and not is_alone) or is_zip(Path(error.where))
        if not (is_of_a_case and all(path.exists() for path in inputs)):
            raise
        refused = {path: refusal for path in inputs if (refusal := _refusal(path, choice, output))}
        usable = [path for path in inputs if path not in refused]
        if not (refused and (usable or is_zip(Path(error.where)))):
            raise
    sources = archives.enter_context(open_cases(usable, choice, skip=output)) if usable else []
    return sources + [RefusedCase(safe_name(path.absolute().stem), error) for path, error in refused.items()]


def _refusal(path: Path, choice: SequenceChoice, output: Path) -> UserError | None:
    try:
        with open_cases([path], replace(choice, overrides={}), skip=output):
            return None
    except UserError as error:
        return error
