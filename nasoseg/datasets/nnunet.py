"""nnU-Net (a file for each channel) and Medical Segmentation Decathlon (one 4-D file) data sets."""

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from math import prod
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from nasoseg.atomic import scratch_folder
from nasoseg.case import PRIMARY, SequenceName
from nasoseg.datasets.folders import checked_label, listed_source, refuse_overrides, wanted_by
from nasoseg.datasets.labelled import LabelFiles, LabelledSource, patient_key
from nasoseg.datasets.labels import is_other_format
from nasoseg.datasets.structure_names import Aliases, structure_of
from nasoseg.discovery.names import sequence_in
from nasoseg.discovery.sources import CaseSource, RefusedCase, SequenceChoice
from nasoseg.errors import Tell, UserError
from nasoseg.grid import MAX_VOXELS
from nasoseg.io.files import files_under, reworded, shown
from nasoseg.io.itk_files import is_itk_file
from nasoseg.io.nifti import explained, is_nifti, nifti_stem, open_header
from nasoseg.text import as_list, read_text

_DESCRIPTION, _IMAGES, _LABELS, _TEST_IMAGES = "dataset.json", "imagesTr", "labelsTr", "imagesTs"
_CHANNEL_SUFFIX = re.compile(r"_\d{4}$")


def find_description(files: Sequence[Path]) -> Path | None:
    found = [file for file in files if file.name == _DESCRIPTION and (file.parent / _IMAGES).is_dir()]
    if len(found) > 1:
        names = ", ".join(file.parent.name for file in found)
        raise UserError(found[0].parent.parent, f"holds several data sets ({names}); give the folder of one.")
    return next(iter(found), None)


class _Description(BaseModel):
    channels: dict[int, str] | list[str] = Field(validation_alias=AliasChoices("channel_names", "modality"))
    labels: dict[str, Any] = {}


def open_dataset(
    description: Path, choice: SequenceChoice, temporary: ExitStack, tell: Tell
) -> list[LabelledSource | RefusedCase]:
    """The training cases. The files are trusted over the description's own list, which is often out of date."""
    root = description.parent
    labels, names = _files_in(root / _LABELS), _read_description(description).labels
    if files_under(root / _TEST_IMAGES):
        tell(f"{shown(root / _TEST_IMAGES)}: is not read, since test cases are kept for segment.")

    def labelled(case: CaseSource | RefusedCase) -> LabelledSource | RefusedCase:
        if isinstance(case, RefusedCase):
            return case
        try:
            with reworded():
                label = checked_label(labels.get(case.name, root / _LABELS / f"{case.name}.nii.gz"))
        except UserError as error:
            return RefusedCase(case.name, error)
        return LabelledSource(
            case,
            patient_key(case.name),
            LabelFiles(label.parent, named=label, values=_values(names, case.site.aliases)),
        )

    return list(map(labelled, open_images(root / _IMAGES, choice, temporary, labels)))


def images_to_segment(path: Path, tell: Tell) -> Path | None:
    """`path` if it is a folder of a data set's images, or its test images if it is the data set."""
    path = path.resolve() if path.name in ("", "..") else path
    if path.name.startswith("images") and path.is_dir() and (path.parent / _DESCRIPTION).is_file():
        return path
    if path.name in (_IMAGES, _TEST_IMAGES) and any(path.glob("*_0000.*")):
        raise UserError(path, f"has no {_DESCRIPTION} beside it to say which channel is which sequence; copy that too.")
    if not ((path / _DESCRIPTION).is_file() and any((path / name).is_dir() for name in (_IMAGES, _TEST_IMAGES))):
        return None
    if not files_under(path / _TEST_IMAGES):
        raise UserError(path, f"has no cases in {_TEST_IMAGES}; to segment its training cases, give {path / _IMAGES}.")
    if (path / _IMAGES).is_dir():
        tell(f"{path / _IMAGES}: is not read; give that folder to segment the training cases.")
    return path / _TEST_IMAGES


def open_images(
    folder: Path, choice: SequenceChoice, temporary: ExitStack, labelled: Collection[str] = ()
) -> list[CaseSource | RefusedCase]:
    """The cases in `folder`, and a refusal for each of `labelled` that is not."""
    description = folder.parent / _DESCRIPTION
    names = _channel_names(description)
    channels = _channels(names, choice, description)
    images = _files_in(folder)
    if not images:
        raise UserError(folder, "holds no NIfTI, NRRD or MHA file; convert the images to .nii.gz.")
    # A Decathlon case, with all its channels in one file, may be called NPC_0001 too.
    cases = {
        stem if stem in labelled or _is_stacked(file) else _CHANNEL_SUFFIX.sub("", stem)
        for stem, file in images.items()
    }
    scratch = temporary.enter_context(scratch_folder("nasoseg-channels-"))

    def source(name: str) -> CaseSource | RefusedCase:
        try:
            with reworded():
                if name in images:
                    paths = _split(images[name], channels, len(names), scratch)
                else:
                    paths = {sequence: _file_of(f"{name}_{at:04}", images, folder) for sequence, at in channels.items()}
                return listed_source(name, folder, paths, choice)
        except UserError as error:
            return RefusedCase(name, error)

    problem = "is in a format that is not read; convert it to .nii.gz."
    unread = [
        RefusedCase(file.name, UserError(shown(file), problem)) for file in files_under(folder) if is_other_format(file)
    ]
    with ThreadPoolExecutor(4) as pool:
        return [*pool.map(source, sorted({*labelled, *cases})), *unread]


def _files_in(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in filter(is_nifti, files_under(folder)):
        if (first := files.setdefault(nifti_stem(file), file)) != file:
            raise UserError(file, f"has the same name as {shown(first)}; keep one.")
    return files


def _is_stacked(path: Path) -> bool:
    try:
        return _channel_count(path) > 1
    except UserError:  # said when it is read
        return False


def _channel_count(path: Path) -> int:
    with explained(path):
        return 1 if is_itk_file(path) else int(prod(open_header(path).shape[3:]))


def _file_of(stem: str, images: Mapping[str, Path], folder: Path) -> Path:
    if stem not in images:
        raise UserError(folder / f"{stem}.nii.gz", "is missing; add it, or remove the case's other files.")
    return images[stem]


def _read_description(description: Path) -> _Description:
    try:
        parsed = _Description.model_validate_json(read_text(description))
    except (OSError, ValidationError) as error:
        problem = 'is not JSON that names the channels; it needs an entry such as "channel_names": {"0": "T2"}.'
        raise UserError(description, problem) from error
    if "ignore" in parsed.labels:
        raise UserError(description, 'has an "ignore" label, so cases are only partly outlined; use whole labels.')
    return parsed


def _values(labels: Mapping[str, Any], aliases: Aliases) -> dict[str, tuple[int, ...]]:
    """The values of the primary and others, if named. nnU-Net writes "GTVp": 1, and the Decathlon "1": "GTVp"."""
    values: dict[str, tuple[int, ...]] = {}
    for key, value in labels.items():
        name, numbers = (str(value), [key]) if key.isdecimal() else (key, as_list(value))
        if (structure := structure_of(name, aliases)) and all(str(number).isdecimal() for number in numbers):
            values[structure] = (*values.get(structure, ()), *map(int, numbers))
    return values if PRIMARY in values and len(values) > 1 else {}


def _channel_names(description: Path) -> dict[int, str]:
    parsed = _read_description(description)
    return parsed.channels if isinstance(parsed.channels, dict) else dict(enumerate(parsed.channels))


def _channels(names: Mapping[int, str], choice: SequenceChoice, description: Path) -> dict[SequenceName, int]:
    """A channel that is none of the sequences, such as FLAIR or CT, is not read."""
    refuse_overrides(choice, description)
    listed = ", ".join(f"{number}: {name}" for number, name in names.items())
    channels = {}
    for sequence in wanted_by(choice):
        fitting = [number for number, name in names.items() if sequence_in(name) == sequence]
        if len(fitting) > 1:
            raise UserError(description, f"does not tell which channel is {sequence} ({listed}); rename the others.")
        if fitting:
            channels[sequence] = fitting[0]
    if not channels:
        raise UserError(description, f"names no channel as T1, T2 or T1CE ({listed}); call each by its sequence.")
    return channels


def _split(path: Path, channels: Mapping[SequenceName, int], count: int, scratch: Path) -> dict[SequenceName, Path]:
    """Each wanted channel as a file of its own, with the image's header."""
    held = _channel_count(path)
    if held != count or not all(0 <= number < held for number in channels.values()):
        raise UserError(path, f"holds {held} channels where dataset.json names {count}; make the two agree.")
    if held == 1:
        return dict.fromkeys(channels, path)
    with explained(path):
        image: Any = nib.load(path, mmap=False, keep_file_open=True)
        if prod(image.shape[:3]) > MAX_VOXELS:
            raise UserError(path, f"is past the limit of {MAX_VOXELS:,} voxels a channel; crop it to the head.")
        in_file_order = sorted(channels, key=channels.__getitem__)
        voxels = {sequence: np.asarray(image.dataobj[..., channels[sequence]]) for sequence in in_file_order}
    paths = {sequence: scratch / f"{nifti_stem(path)}-{sequence}.nii.gz" for sequence in voxels}
    try:
        for sequence, channel in voxels.items():
            type(image)(channel, None, image.header, dtype=channel.dtype).to_filename(paths[sequence])
    except OSError as error:
        raise UserError(path, "cannot be split into channels; set TMPDIR to a disk with more room.") from error
    return paths
