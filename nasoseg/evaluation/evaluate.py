"""Scoring predicted contours against the truth, case by case."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np

from nasoseg.case import ScanOptions
from nasoseg.datasets.folders import is_own_output
from nasoseg.datasets.label_files import BINARY_VALUES, check_values, values_held
from nasoseg.datasets.labelled import LabelChoice, structure_choices
from nasoseg.datasets.labels import check_names_exist, label_remarks, nifti_labels
from nasoseg.datasets.structure_names import Aliases, NoLabel
from nasoseg.discovery.site import read_rules
from nasoseg.discovery.sources import RefusedCase, SequenceChoice, read_source
from nasoseg.errors import LeftOut, Place, Progress, UsageError, UserError, silent
from nasoseg.evaluation.figures import Criterion, Scored
from nasoseg.evaluation.findings import Evaluation, Run
from nasoseg.evaluation.metrics import TOLERANCE_MM, UNSEEN, corrections, count_nodes, score, score_absent, score_unseen
from nasoseg.evaluation.pairing import Match, Truth, TruthReader, pair_up
from nasoseg.evaluation.placing import Asked, Placed, place
from nasoseg.evaluation.predictions import MaskFile, find_predictions
from nasoseg.evaluation.report import check_report, write_report
from nasoseg.evaluation.table import CaseScores, check_scores_csv, write_scores_csv
from nasoseg.grid import Grid, Volume
from nasoseg.io.files import reworded, shown, unpacked
from nasoseg.io.nifti import is_nifti
from nasoseg.outputs.saved import reopened
from nasoseg.text import as_list, listed
from nasoseg.threads import thread_count

MAX_TOLERANCE_MM = 50
_MAX_THREADS = 4


def evaluate(
    predicted: Place,
    truth: Place,
    *,
    csv: Place | None = None,
    report: Place | None = None,
    require: str | Sequence[str] | None = None,
    tolerance: float = TOLERANCE_MM,
    versus: Place | None = None,
    overwrite: bool = False,
    series: Place | None = None,
    label: int | Sequence[int] | None = None,
    roi: str | Sequence[str] | None = None,
    structure: str | Sequence[str] | None = None,
    accepted: bool = False,
    progress: Progress = silent,
    **scans: Unpack[ScanOptions],
) -> Evaluation:
    """A row for each case of `truth`; for only its own case if `predicted` is one mask or one case's folder."""
    truth, sequences, criteria = Path(truth), SequenceChoice.of(**scans), tuple(map(Criterion.of, as_list(require)))
    if not 0 <= tolerance <= MAX_TOLERANCE_MM:
        raise UsageError("`tolerance`", f"give a distance from 0 to {MAX_TOLERANCE_MM} mm.")
    sources = [Path(predicted), *map(Path, as_list(versus))]
    _check_outputs(csv, report, [*sources, truth, sequences.rules], overwrite=overwrite)
    aliases = read_rules(sequences.rules).aliases if sequences.rules else {}
    choices = [replace(one, accepts_untouched=accepted) for one in structure_choices(label, roi, structure, aliases)]
    remarks: list[str] = []
    with reworded(), ExitStack() as temporary:
        roots = [temporary.enter_context(unpacked(source)) for source in sources]
        masks, *others = [find_predictions(root, aliases) for root in roots]
        images = Path(series) if series else None
        truths = TruthReader(choices[0], sequences, aliases, images, masks, temporary, remarks.append).open(truth)
        scorer = _Scorer(truth, tolerance, progress, remarks)
        scorer.check_truth(truths, choices)
        is_one_case = len(masks) == 1 and roots[0].resolve().name in (masks[0].path.resolve().name, masks[0].name)
        pairs = pair_up(masks, truths, sources[0], truth, is_one_case=is_one_case)
        asked = _asked(choices, pairs, aliases, sources[0])
        for criterion in criteria:
            criterion.structure_among(asked.names)
        run, second = scorer.run(sources[0], masks, pairs, asked), None
        for rivals in others:
            theirs = pair_up(rivals, [case for case, _ in pairs], sources[1], truth, is_one_case=False)
            second = scorer.run(sources[1], rivals, theirs, _asked(choices, theirs, aliases, sources[1]))
        evaluation = Evaluation(run, tuple(dict.fromkeys(remarks)), criteria, tolerance, second)
        if any(case.scores for case in evaluation.cases):
            if report:
                by_name = {pair[0].name: pair for pair in pairs}
                write_report(Path(report), evaluation, truth, lambda case, name: _picture(by_name[case], asked, name))
            if csv:
                write_scores_csv(Path(csv), evaluation.cases)
    return evaluation


def _check_outputs(csv: Place | None, report: Place | None, inputs: Sequence[Path | None], *, overwrite: bool) -> None:
    if csv and report and Path(csv).resolve() == Path(report).resolve():
        raise UsageError("`report`", "names the same file as `csv`; give each its own.")
    if report and Path(report).suffix.lower() not in (".html", ".htm"):
        raise UsageError("`report`", "is a web page; give a name that ends in .html, and print it for a PDF.")
    if csv:
        check_scores_csv(Path(csv), inputs, overwrite=overwrite)
    if report:
        check_report(Path(report), inputs, overwrite=overwrite)


def _asked(choices: Sequence[LabelChoice], pairs: Sequence[Match], aliases: Aliases, where: Path) -> Asked:
    """Unasked, the structures are those that the predictions draw. Values are about them too, unless all are binary."""
    (first, *further), masks = choices, [mask for _, mask in pairs if mask]
    if any(choice.is_unasked for choice in further):
        drawn = (name for mask in masks if mask.result for name in list(mask.result.structures)[1:])
        names = dict.fromkeys([*(choice.structure for choice in further), *drawn])
        further = [
            replace(further[0], structure=name) for name in names if any(mask.draws(name, aliases) for mask in masks)
        ]
    paths = [mask.path for mask in masks if is_nifti(mask.path) and not is_own_output(mask.path)]
    if not first.values:
        check_values(paths, (), where)
    is_binary = bool(first.values) and all(held <= BINARY_VALUES for held in values_held(paths).values())
    return Asked((first, *further), tuple(replace(one, values=()) if is_binary else one for one in (first, *further)))


@dataclass(frozen=True)
class _Outcome:
    case: CaseScores
    grid: Grid | None = None  # that it was scored on
    lacks: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Scorer:
    truth: Path
    tolerance_mm: float
    progress: Progress
    remarks: list[str]

    def check_truth(self, truths: Sequence[Truth | RefusedCase], choices: Sequence[LabelChoice]) -> None:
        usable = [case for case in truths if isinstance(case, Truth)]
        for choice in (choice for choice in choices if not choice.is_unasked):
            files = nifti_labels([(case.label, case.images) for case in usable], choice)
            check_values(files, choice.values, self.truth, is_further=choice.is_further)
            if not choice.accepts_untouched and any(map(is_own_output, files)):
                problem = "holds nasoseg's own unreviewed masks, so these scores do not measure accuracy"
                self.remarks.append(f"{self.truth} {problem}.")

    def run(self, source: Path, masks: Sequence[MaskFile], pairs: Sequence[Match], asked: Asked) -> Run:
        outcomes = []
        with ThreadPoolExecutor(min(_MAX_THREADS, thread_count())) as pool:
            for outcome in pool.map(lambda pair: self._scored(pair[0], pair[1], asked), pairs):
                outcomes.append(outcome)
                self.progress("Scoring", len(outcomes) / len(pairs))
        check_names_exist([outcome.lacks for outcome in outcomes if outcome.grid], self.truth)
        run = Run(source.resolve().name, tuple(_with_failures_as_misses(outcomes, asked.names[0])), asked.names)
        for choice in asked.of_truth[1:] if any(outcome.grid for outcome in outcomes) else ():
            if not run.scored_on(choice.structure):
                if not choice.is_unasked:
                    raise UserError(self.truth, f"has {choice.structure} in no case; check `structure`.")
                self.remarks.append(f"{choice.structure} is not scored, as no case of {self.truth} has it.")
        paired = {mask for _, mask in pairs}
        if spare := [mask.name for mask in masks if mask not in paired]:
            self.remarks.append(f"Not scored, as {self.truth} has no such case: {listed(spare)}.")
        scored = [(case, mask) for case, mask in pairs if mask and isinstance(case, Truth) and not mask.problem]
        if edited := [mask.name for case, mask in scored if mask.has_edited_masks and not case.is_result_of(mask)]:
            problem = "were changed after segmenting, so their scores are not the model's"
            self.remarks.append(f"In {source}, the masks of {listed(edited)} {problem}.")
        return run

    def _scored(self, truth: Truth | RefusedCase, file: MaskFile | None, asked: Asked) -> _Outcome:
        result = file and file.result
        known = CaseScores(
            truth.name,
            "ok",
            None,
            patient=(result and result.patient) or (isinstance(truth, Truth) and truth.patient) or truth.name,
            model=result.model if result else None,
            # The first results did not record it.
            was_trained_on=result.model.was_trained_on_case if result and result.model and result.structures else None,
            is_semi_automatic=bool(result and result.is_semi_automatic),
        )
        if isinstance(truth, RefusedCase):
            return _unscored(known, truth.error, file)
        known = replace(known, patient=truth.patient or known.patient)
        try:
            with reworded():
                placed = place(truth, file, asked)
        except UserError as error:
            return _unscored(known, error, file)
        (primary, label), *further = placed.labels.items()
        first = placed.structures[primary]
        structures = {
            name: self._measured(one, known.patient, has_nodes=name != primary)
            for name, one in placed.structures.items()
        }
        origin = label_remarks(label, truth.label, truth.images, dict(further))
        case = replace(known, scores=structures[primary].scores, structures=structures, label=origin)
        if placed.problem:
            case = replace(
                case, status="no prediction", note=f"{shown(placed.problem.where)}: {placed.problem.problem}"
            )
        else:
            case = replace(case, auc_of="probability" if first.probability else "mask")
        if file and file.probability and placed.has_lost_probability:
            problem = "is damaged or not on the mask's grid, so the AUC is that of the mask"
            case = replace(case, note=f"{shown(file.probability)}: {problem}.")
        return _Outcome(case, first.truth.grid, label.lacks)

    def _measured(self, placed: Placed, patient: str, *, has_nodes: bool) -> Scored:
        truth = placed.truth
        mask = placed.mask or Volume(np.zeros(truth.grid.shape, bool), truth.grid)
        edits = corrections(mask, truth, self.tolerance_mm)
        return Scored(
            patient,
            score(mask, truth, placed.probability) if placed.mask else score_absent(truth),
            count_nodes(mask.voxels, truth.voxels) if has_nodes else None,
            edits if placed.mask else replace(edits, is_unedited=False, surface_dice=0.0),
        )


def _unscored(case: CaseScores, error: UserError, file: MaskFile | None) -> _Outcome:
    if isinstance(error, LeftOut):
        return _Outcome(replace(case, status="left out", note=str(error)))
    # What made segmenting fail, such as a damaged scan, mostly keeps the truth from being read too.
    has_failed = file and file.problem and not isinstance(error, NoLabel)
    return _Outcome(replace(case, status="no prediction" if has_failed else "no truth", note=str(error)))


def _with_failures_as_misses(outcomes: Sequence[_Outcome], primary: str) -> list[CaseScores]:
    """A failure whose truth cannot be read is a miss all the same, in the largest field of view of the others."""
    grids = [outcome.grid for outcome in outcomes if outcome.grid]
    miss = score_unseen(max(grids, key=lambda grid: np.linalg.norm(grid.extent_mm), default=None))
    return [
        replace(case, scores=miss, structures={primary: Scored(case.patient, miss, None, UNSEEN)})
        if case.status == "no prediction" and not case.scores
        else case
        for case in (outcome.case for outcome in outcomes)
    ]


def _picture(pair: Match, asked: Asked, name: str) -> bytes | None:
    """The case is read again, as a cohort's masks would not fit in memory."""
    from nasoseg.evaluation.pictures import worst_slices  # matplotlib is slow to import

    truth, file = pair
    assert isinstance(truth, Truth) and file, "only cases that were scored are shown"
    placed, scan, is_ct = place(truth, file, asked), None, False
    mask, outline = placed.structures[name].mask, placed.structures[name].truth
    with suppress(UserError), ExitStack() as temporary:  # the outlines alone are worth showing
        image = placed.image
        if image in (truth.label.named, *truth.label.niftis):
            if not file.result:
                raise UserError(file.path, "comes with no scan.")
            source = reopened(file.path.parent, file.result, temporary)
            image = source.sequences[source.reference]
        scan, is_ct = read_source(image), getattr(image, "modality", "") == "CT"
    return worst_slices(mask, outline, scan, is_ct=is_ct) if mask else None
