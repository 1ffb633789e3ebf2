"""From what the user names to labelled cases, whichever way they are laid out."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nasoseg.formats.archives import unpacked
from nasoseg.formats.labelled import LabelChoice, LabelledSource, LeftOut, reworded
from nasoseg.formats.layouts.case_list import is_case_list, read_case_list, read_listed_scans
from nasoseg.formats.layouts.folders import open_folders
from nasoseg.formats.layouts.nnunet import find_description, images_to_segment, open_dataset, open_images
from nasoseg.formats.layouts.public_npc import find_public_patients, read_public_set
from nasoseg.formats.sources import CaseSource, RefusedCase, SequenceChoice
from nasoseg.formats.walk import files_under

__all__ = ["LabelChoice", "LabelledSource", "LeftOut", "open_cohort", "open_listed_scans"]


@contextmanager
def open_cohort(
    data: Path,
    choice: SequenceChoice = SequenceChoice(),  # noqa: B008 (frozen)
    tell: Callable[[str], None] = lambda remark: None,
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
    path: Path, choice: SequenceChoice, temporary: ExitStack, tell: Callable[[str], None]
) -> list[CaseSource | RefusedCase] | None:
    """The cases of a list or of nnU-Net's images, labelled or not. None if `path` is neither."""
    if is_case_list(path):
        return read_listed_scans(path, choice, temporary, tell)
    if folder := images_to_segment(path, tell):
        return open_images(folder, choice, temporary)
    return None
