"""The commissioning report: one page that tells a head of department whether a model is fit for use."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np

from nasoseg.atomic import check_target, whole_file
from nasoseg.evaluation.figures import FIGURES, Scored, node_totals, number
from nasoseg.evaluation.findings import Evaluation, Run
from nasoseg.evaluation.table import CaseScores
from nasoseg.grid import Array
from nasoseg.outputs.pages.html import render
from nasoseg.text import Table, counted

_WORST_CASES = 4
_SIGNATURE = b'<meta name="generator" content="nasoseg'
_OWN_STYLE = b"/* The commissioning report */"
_HEAD_BYTES = 2**14

# Given a case's name and a structure's, the picture of it, or None if it has no prediction.
Picturing = Callable[[str, str], bytes | None]


@dataclass(frozen=True)
class _Picture:
    caption: str
    png: bytes

    @property
    def address(self) -> str:
        return f"data:image/png;base64,{b64encode(self.png).decode()}"


@dataclass(frozen=True)
class _Chapter:
    structure: str
    remarks: list[str]
    figures: Table
    volumes: _Picture
    worst: list[_Picture]
    cases: Table


def check_report(path: Path, inputs: Sequence[Path | None], *, overwrite: bool) -> None:
    def is_own(path: Path) -> bool:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        return _SIGNATURE in head and _OWN_STYLE in head

    check_target(path, is_own, overwrite=overwrite, inputs=inputs)


def write_report(path: Path, evaluation: Evaluation, truth: Path, picturing: Picturing) -> None:
    page = render(
        "commissioning.html",
        title="Commissioning report",
        today=date.today().isoformat(),
        evaluation=evaluation,
        outcome="" if not evaluation.verdicts else "passed" if evaluation.is_fit and evaluation.is_fair else "failed",
        facts=dict(_facts(evaluation, truth)),
        chapters=[_chapter(evaluation, name, picturing) for name in evaluation.structures],
        problems=[f"{case.name} ({case.status}): {case.note}" for case in evaluation.cases if case.note],
        tolerance=f"{evaluation.tolerance_mm:g} mm",
    )
    with whole_file(path) as staged:
        staged.write_bytes(page.encode(errors="backslashreplace"))


def _facts(evaluation: Evaluation, truth: Path) -> Iterator[tuple[str, str]]:
    for title, run in evaluation.titled_runs.items():
        yield title, f"{' and '.join(run.models) or 'Not recorded'}, from the contours in {run.name}"
    yield "Reference", truth.resolve().name
    scored = [case for case in evaluation.cases if case.scores]
    patients = counted(len({case.patient for case in scored}), "patient")
    yield "Scored", f"{counted(len(scored), 'case')} of {patients}, out of {len(evaluation.cases)} in the reference"
    yield "Tolerance", f"{evaluation.tolerance_mm:g} mm, for surface Dice and for added and deleted path"


def _chapter(evaluation: Evaluation, name: str, picturing: Picturing) -> _Chapter:
    return _Chapter(
        name,
        list(_remarks(evaluation, name)),
        evaluation.figures(name),
        _volumes(evaluation, name),
        list(_worst(evaluation, name, picturing)),
        _every_case(evaluation, name),
    )


def _remarks(evaluation: Evaluation, name: str) -> Iterator[str]:
    if undrawn := sum(bool(case.scores) and name not in case.structures for case in evaluation.cases):
        yield f"{name} was never drawn in {counted(undrawn, 'reference')}, which these figures leave out."
    scored = evaluation.run.scored_on(name)
    wanted = [one.scores.dice for one in scored if one.scores.truth_ml]
    if 0 < len(wanted) < len(scored):
        yield (
            f"The reference is empty in {counted(len(scored) - len(wanted), 'case')}, where drawing nothing scores as "
            f"perfect. In the others, the mean Dice{' of model A' * bool(evaluation.versus)} is {np.mean(wanted):.3f}."
        )
    for title, run in evaluation.titled_runs.items():
        if any(one.nodes for one in run.scored_on(name)):
            found, missed, invented = node_totals(run.scored_on(name))
            yield f"{title}: {found} of {counted(found + missed, 'node')} found, {missed} missed, {invented} invented."
    if evaluation.versus:
        yield evaluation.winner(name)


def _volumes(evaluation: Evaluation, name: str) -> _Picture:
    from nasoseg.evaluation.pictures import limits_of_agreement, volume_plot  # matplotlib is slow to import

    def volumes_ml(run: Run) -> Array:
        pairs_ml = np.reshape([(one.scores.truth_ml, one.scores.predicted_ml) for one in run.scored_on(name)], (-1, 2))
        return pairs_ml[pairs_ml.sum(1) > 0]  # nor is NaN

    by_run = {title: volumes_ml(run) for title, run in evaluation.titled_runs.items()}
    caption = "A mark is a case with a volume to compare. On the grey line, the two agree."
    for title, pairs_ml in by_run.items():
        if len(pairs_ml) > 1:
            bias, low, high = (f"{level_ml:+z.1f}" for level_ml in limits_of_agreement(pairs_ml))
            caption += f" {title}: {bias} ml on average (solid), 95% limits of agreement {low} to {high} ml (dotted)."
    return _Picture(caption, volume_plot(list(by_run.values())))


def _worst_first(evaluation: Evaluation, name: str) -> list[tuple[CaseScores, Scored]]:
    scored = [(case, case.structures[name]) for case in evaluation.cases if name in case.structures]
    return sorted(scored, key=lambda pair: (pair[1].scores.dice, -np.nan_to_num(pair[1].scores.truth_ml)))


def _worst(evaluation: Evaluation, name: str, picturing: Picturing) -> Iterator[_Picture]:
    wrong = [pair for pair in _worst_first(evaluation, name) if pair[0].status == "ok" and pair[1].scores.dice < 1]
    for case, one in wrong[:_WORST_CASES]:
        scores = one.scores
        caption = (
            f"{case.name}: Dice {scores.dice:.3f}, HD95 {scores.hd95_mm:.1f} mm, "
            f"{scores.predicted_ml:.1f} ml where the reference has {scores.truth_ml:.1f} ml."
        )
        if png := picturing(case.name, name):
            yield _Picture(caption, png)


def _every_case(evaluation: Evaluation, name: str) -> Table:
    figures = [FIGURES[key] for key in ("dice", "surface_dice", "hd95", "added_path", "deleted_path")]
    theirs = {case.name: case.structures.get(name) for case in evaluation.versus.cases} if evaluation.versus else {}

    def row(case: CaseScores, one: Scored) -> list[str]:
        remarks = [
            case.status * (case.status != "ok"),
            "unedited" * (FIGURES["unedited"].value(one) == 1),
            "trained on" * bool(case.was_trained_on),
            f"{one.nodes.missed} missed" if one.nodes and one.nodes.missed else "",
            f"{one.nodes.invented} invented" if one.nodes and one.nodes.invented else "",
        ]
        other = theirs.get(case.name)
        return [
            case.name,
            *(figure.shown(figure.value(one)) for figure in figures),
            *(number(volume_ml, 1) for volume_ml in (one.scores.predicted_ml, one.scores.truth_ml)),
            *([number(other.scores.dice if other else np.nan)] if theirs else []),
            ", ".join(filter(None, remarks)),
        ]

    headings = [figure.title + (f", {figure.unit}" if figure.unit else "") for figure in figures]
    columns = ["Case", *headings, "Model, ml", "Reference, ml", *["Dice of B"] * bool(theirs), "Remarks"]
    rows = [row(*pair) for pair in _worst_first(evaluation, name)]
    return Table(f"{name}, the worst first{' for model A' * bool(theirs)}", columns, rows)
