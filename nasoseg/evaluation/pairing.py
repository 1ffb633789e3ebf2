"""The true outlines, and which prediction belongs to which."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from nasoseg.case import PRIMARY
from nasoseg.datasets.case_list import is_case_list
from nasoseg.datasets.cohort import open_cohort
from nasoseg.datasets.labelled import Images, LabelChoice, LabelFiles, LabelledSource
from nasoseg.datasets.structure_names import Aliases, NoLabel
from nasoseg.discovery.sources import RefusedCase, SequenceChoice
from nasoseg.errors import Tell, UserError
from nasoseg.evaluation.predictions import MaskFile, find_masks, find_structure_sets, is_label, is_scan, name_key
from nasoseg.io.dicom.stack import ImageStack, may_be_dicom
from nasoseg.io.files import files_under, unpacked
from nasoseg.io.nifti import is_nifti
from nasoseg.outputs.corrections import holds_results, open_results
from nasoseg.outputs.result import MASK_FILE, REGISTRATION_FILE, RESULT_FILE, RTSTRUCT_FILE, structure_file
from nasoseg.outputs.saved import SavedScans
from nasoseg.text import grouped, listed


@dataclass(frozen=True)
class Truth:
    """A mask that comes with no scans is its own reference image. `patient` is an opaque key, if one is known."""

    name: str
    label: LabelFiles
    images: Images
    patient: str = ""
    result_folder: Path | None = None  # if it is a result that was reviewed where it lies

    def is_result_of(self, file: MaskFile) -> bool:
        """The files are then the truth, and result.json recalls the prediction."""
        return self.result_folder is not None and self.result_folder.resolve() == file.path.parent.resolve()


Match = tuple[Truth | RefusedCase, MaskFile | None]


@dataclass(frozen=True)
class TruthReader:
    """`series` is where the images of structure sets lie, if neither beside them nor where `predictions` say."""

    first: LabelChoice
    sequences: SequenceChoice
    aliases: Aliases
    series: Path | None
    predictions: Sequence[MaskFile]
    temporary: ExitStack
    tell: Tell

    def open(self, path: Path) -> list[Truth | RefusedCase]:
        root = self.temporary.enter_context(unpacked(path))
        files = files_under(root)
        if root.is_file() and not is_nifti(root) and not is_case_list(root):
            (truth,) = self._of_structure_sets([MaskFile(root.absolute().parent.name, root)], root.parent)
            if isinstance(truth, RefusedCase):
                raise truth.error
            return [truth]
        if self.series:
            if not (sets := find_structure_sets(root)):
                raise UserError(path, "holds no RTSTRUCT or SEG, which is all that `series` is for; leave that out.")
            return self._of_structure_sets(sets, root)
        if root.is_dir() and holds_results(root) and (reviewed := self._of_results(root)):
            return reviewed
        if is_case_list(root) or (root.is_dir() and _holds_scans(files, root)):
            return self._of_cohort(root)
        if masks := find_masks(root, self.aliases):
            return [self._of_mask(mask) for mask in masks]
        raise UserError(path, "holds no NIfTI mask and no labelled scans; check the path.")

    def _of_results(self, root: Path) -> list[Truth | RefusedCase]:
        """Nothing if none was corrected or accepted: they are then a second run's masks."""
        accepted = self.first.accepts_untouched
        cases = open_results(root, self.sequences, self.temporary, self.tell, accepted=accepted)
        if not any(isinstance(case, LabelledSource) for case in cases):
            return []
        if not accepted and any(isinstance(case, RefusedCase) for case in cases):
            self.tell("Only the corrected contours are scored; if the others were reviewed too, add `accepted`.")
        return [
            replace(truth, result_folder=truth.label.folder) if isinstance(truth, Truth) else truth
            for truth in map(_of_case, cases)
        ]

    def _of_cohort(self, root: Path) -> list[Truth | RefusedCase]:
        """A planning system's export has structure sets, and perhaps their CT, but no MR."""
        try:
            cases = self.temporary.enter_context(open_cohort(root, self.sequences, self.tell))
        except UserError:
            if root.is_file() or not (sets := find_structure_sets(root)):
                raise
            return self._of_structure_sets(sets, root)
        if root.is_dir() and all(isinstance(case, RefusedCase) for case in cases):
            truths = self._of_structure_sets(find_structure_sets(root), root)
            if any(isinstance(truth, Truth) for truth in truths):
                return truths
        return list(map(_of_case, cases))

    def _of_mask(self, mask: MaskFile) -> Truth | RefusedCase:
        if mask.problem:
            return RefusedCase(mask.name, mask.problem)
        files = LabelFiles(mask.path.parent, named=mask.path)
        if mask.parts:
            further = mask.parts if mask.path.name != MASK_FILE else _further_files(mask)
            files = LabelFiles(mask.path.parent, niftis=(mask.path, *further))
        patient = (mask.result and mask.result.patient) or ""
        return Truth(mask.name, files, Images(mask.path, aliases=self.aliases), patient)

    def _of_structure_sets(self, sets: Sequence[MaskFile], root: Path) -> list[Truth | RefusedCase]:
        from nasoseg.datasets.label_dicom import choose_rois  # pydicom is slow to import
        from nasoseg.io.dicom.folder import discover
        from nasoseg.io.dicom.roi_masks import stack_of
        from nasoseg.io.dicom.rois import list_rois

        @cache
        def looked_through(place: Path) -> tuple[Path, tuple[ImageStack, ...]]:
            folder = self.temporary.enter_context(unpacked(place))
            return folder, discover(folder).stacks

        saved, lying_on = SavedScans(self.temporary), defaultdict(list)
        for file in self.predictions:
            for uid in _series_of_prediction(file):
                lying_on[uid].append(file)

        def places_of(path: Path, series_uids: Iterable[str]) -> Iterator[Path]:
            yield from (path.parent, root)
            for file in (file for uid in series_uids for file in lying_on[uid]):
                if file.result and file.result.scans:
                    yield from filter(None, [saved.planning_ct(file.path.parent, file.result)])
                    yield saved.source(file.path.parent, file.result).folder

        def truth_in(file: MaskFile) -> Truth:
            rois, chosen, lacked = list_rois(file.path, with_empty=True), [], []
            for wanted in self.first.wanted(self.aliases):
                try:
                    chosen += choose_rois(rois, wanted, file.path, allow_unreviewed=self.first.accepts_untouched)
                except NoLabel as error:
                    lacked.append(error)
            if not chosen:
                raise lacked[0]
            roi, own = chosen[0], file.path.parent
            problem = f"holds no MR or CT for {file.path.name} to lie on; name their folder with `series`."
            failure = UserError(self.series or own, problem)
            for folder, stacks in map(
                looked_through, [self.series] if self.series else places_of(file.path, roi.series_uids)
            ):
                try:
                    stack = stack_of(roi, stacks)
                except UserError as error:
                    failure = error if stacks else failure
                    continue
                # One folder may hold every patient's images.
                others = tuple(one for one in stacks if one.patient == stack.patient)
                images = Images(stack, others=others, aliases=self.aliases)
                return Truth(file.name, LabelFiles(folder, named=file.path), images, stack.identity.key)
            raise failure

        truths: list[Truth | RefusedCase] = []
        for file in sets:
            try:
                truths.append(truth_in(file))
            except UserError as error:
                truths.append(RefusedCase(file.name, error))
        return truths


def _further_files(mask: MaskFile) -> list[Path]:
    """mask.nii.gz stands for the first structure."""
    twin = mask.path.parent / structure_file(next(iter(mask.result.structures if mask.result else ()), PRIMARY))
    return [path for path in mask.parts if path != twin]


def _of_case(case: LabelledSource | RefusedCase) -> Truth | RefusedCase:
    if isinstance(case, RefusedCase):
        return case
    return Truth(case.source.name, case.label, Images.of(case.source), case.patient)


def _holds_scans(files: Sequence[Path], root: Path) -> bool:
    """Masks in one flat folder may be named after their images, as in case7_T2.nii.gz."""
    results = {file.parent for file in files if file.name in (RESULT_FILE, MASK_FILE)}
    scans = [file for file in files if is_nifti(file) and is_scan(file)]
    if any(file.parent != root for file in scans) or (scans and any(map(is_label, files))):
        return True
    own = [Path(name).stem for name in (RTSTRUCT_FILE, REGISTRATION_FILE)]
    others = (
        file
        for file in files
        if not is_nifti(file) and not (file.parent in results and any(stem in file.name for stem in own))
    )
    return any(file.name == "dataset.json" or file.suffix.lower() == ".zip" or may_be_dicom(file) for file in others)


def pair_up(
    masks: list[MaskFile], truths: Sequence[Truth | RefusedCase], predicted: Path, truth: Path, *, is_one_case: bool
) -> list[Match]:
    if len(masks) == len(truths) == 1:
        return [(truths[0], masks[0])]
    for side, where in ((masks, predicted), (truths, truth)):
        for alike in grouped([case.name for case in side], str):
            if len(alike) > 1:
                raise UserError(where, f"holds {len(alike)} masks of a case called {alike[0]}; give a folder with one.")
    found: dict[str, MaskFile] = {}

    def pair_by(keys: Callable[[MaskFile | Truth | RefusedCase], Sequence[str]]) -> None:
        """Of the cases still free, each two that alone share a key."""
        used, sharing = set(found.values()), defaultdict(list)
        for case in (*(mask for mask in masks if mask not in used), *(one for one in truths if one.name not in found)):
            for key in set(keys(case)):
                sharing[key].append(case)
        for first, *others in sharing.values():
            is_pair = len(others) == 1 and isinstance(first, MaskFile) and not isinstance(others[0], MaskFile)
            if is_pair and first not in used and others[0].name not in found:
                assert isinstance(first, MaskFile)
                found[others[0].name] = first
                used.add(first)

    pair_by(_series_of)
    pair_by(lambda case: [case.name])
    pair_by(lambda case: [name_key(_without_patient_id(case))])
    if not found:
        if isinstance(truths[0], RefusedCase) and not any(isinstance(case, Truth) for case in truths):
            raise truths[0].error
        raise UserError(
            predicted,
            f"has no case ({listed([mask.name for mask in masks])}) that {truth} has too "
            f"({listed([case.name for case in truths])}); name them alike.",
        )
    return [(case, found.get(case.name)) for case in truths if case.name in found or not is_one_case]


def _without_patient_id(case: MaskFile | Truth | RefusedCase) -> str:
    patient_id = isinstance(case, MaskFile) and case.result and case.result.patient_id
    return case.name.removeprefix(f"{patient_id}_") if patient_id else case.name


def _series_of(case: MaskFile | Truth | RefusedCase) -> list[str]:
    """The UIDs of the series that it lies on."""
    if isinstance(case, MaskFile):
        return _series_of_prediction(case)
    images = [case.images.reference, *case.images.sequences.values()] if isinstance(case, Truth) else []
    return [image.series_uid for image in images if isinstance(image, ImageStack) and image.series_uid]


def _series_of_prediction(file: MaskFile) -> list[str]:
    scans = file.result and file.result.scans
    uids = [series.series_uid for series in scans.series.values() if series.series_uid] if scans else []
    if not scans or scans.planning_ct:
        with suppress(UserError):  # said when it is read
            uids += sorted({uid for roi in file.rois() for uid in roi.series_uids})
    return uids
