"""What an evaluation found: the figures, the verdict on each criterion, and what a reader must be warned of."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import isnan
from statistics import fmean

import numpy as np

from nasoseg.evaluation.figures import (
    FIGURES,
    Criterion,
    Scored,
    Verdict,
    aggregated_dice,
    estimated,
    node_totals,
    number,
    p_clause,
)
from nasoseg.evaluation.metrics import TOLERANCE_MM, Scores, summarise
from nasoseg.evaluation.statistics import SIGNIFICANCE, Estimate, contrast, estimates
from nasoseg.evaluation.table import BORDER_COLUMNS, OVERLAP_COLUMNS, CaseScores, footnotes, structures_of, text_rows
from nasoseg.text import Table, counted, listed

_FEW_PATIENTS = 20


@dataclass(frozen=True)
class Run:
    """The scores of one model's contours. `name` is that of their folder or file."""

    name: str
    cases: tuple[CaseScores, ...]
    asked: tuple[str, ...]  # the structures that were looked for, the primary first

    def scored_on(self, structure: str) -> list[Scored]:
        return [case.structures[structure] for case in self.cases if structure in case.structures]

    @property
    def models(self) -> list[str]:
        used = (case.model for case in self.cases if case.model and case.scores)
        return list(dict.fromkeys(f"{one.name} ({one.refiner}, {one.fingerprint[:12]})" for one in used))

    @property
    def trained_on(self) -> list[CaseScores]:
        """With the patient's other studies, which the model has as good as seen."""
        patients = {case.patient for case in self.cases if case.was_trained_on and case.scores}
        return [case for case in self.cases if case.patient in patients and case.scores]


@dataclass(frozen=True)
class Evaluation:
    """`versus` is a second model's run on the same cases."""

    run: Run
    remarks: tuple[str, ...] = ()
    criteria: tuple[Criterion, ...] = ()
    tolerance_mm: float = TOLERANCE_MM
    versus: Run | None = None

    @property
    def cases(self) -> tuple[CaseScores, ...]:
        return self.run.cases

    @property
    def mean(self) -> Scores:
        return summarise([case.scores for case in self.cases if case.scores]).mean

    @property
    def structures(self) -> list[str]:
        """The primary first."""
        return structures_of(self.cases)

    @property
    def aggregated_dice(self) -> dict[str, float]:
        return {name: aggregated_dice(self.run.scored_on(name)) for name in self.structures}

    @property
    def titled_runs(self) -> dict[str, Run]:
        return {"Model A": self.run, "Model B": self.versus} if self.versus else {"Model": self.run}

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return self._verdicts_on(self.run)

    def _verdicts_on(self, run: Run) -> list[Verdict]:
        named = ((one, one.structure_among(self.run.asked)) for one in self.criteria)
        return [criterion.judged(name, run.scored_on(name)) for criterion, name in named]

    @property
    def is_fit(self) -> bool:
        """Whether every criterion is met."""
        return all(verdict.is_met for verdict in self.verdicts)

    @property
    def is_fair(self) -> bool:
        return not self.run.trained_on

    @property
    def conclusion(self) -> str:
        if not (total := len(self.verdicts)):
            return "No pass criteria were set, so this report gives figures and no verdict."
        met = sum(verdict.is_met for verdict in self.verdicts)
        if total == 1:
            words = "meets the criterion" if met else "does not meet the criterion"
        elif met == total:
            words = "meets both criteria" if total == 2 else f"meets all {total} criteria"
        else:
            words = f"meets {f'only {met}' if met else 'none'} of the {total} criteria"
        text = f"{'Model A' if self.versus else 'The model'} {words}."
        if unsure := sum(not verdict.is_certain for verdict in self.verdicts):
            text += f" {f'For {unsure} of them, other' if total > 1 else 'Other'} patients could turn the verdict."
        return text + ("" if self.is_fair else " This is no fair test: it was trained on some of these patients.")

    @property
    def notes(self) -> tuple[str, ...]:
        """What to read before quoting any figure."""
        notes = []
        for title, run in self.titled_runs.items():
            subject = title if self.versus else "The model"
            if seen := run.trained_on:
                others = [case.scores.dice for case in run.cases if case.scores and case not in seen]
                without = f" Without them, its mean Dice is {fmean(others):.3f}." if others else ""
                notes.append(
                    f"{subject} was trained on the patients of {counted(len(seen), 'case')} here "
                    f"({listed(case.name for case in seen)}), so these figures flatter it.{without}"
                )
            if len(run.models) > 1:
                notes.append(f"The contours in {run.name} are from {len(run.models)} models: {listed(run.models)}.")
        return (*notes, *self.remarks)

    @property
    def cautions(self) -> Iterator[str]:
        """More of them, for a reader who did not run the command."""
        scored = [case for case in self.cases if case.scores]
        for title, run in self.titled_runs.items():
            subject, drawn = title.replace("M", "m") if self.versus else "the model", run.cases
            if missed := [case.name for case in drawn if case.status == "no prediction"]:
                yield f"Counted as a complete miss, for want of a contour from {subject}: {listed(missed)}."
            if unknown := sum(case.status == "ok" and case.was_trained_on is None for case in drawn):
                yield f"Nothing records whether {subject} was trained on {counted(unknown, 'case')} here."
            if any(case.model and case.model.demonstration for case in drawn):
                yield f"The contours in {run.name} are from a demonstration model, trained on generated phantoms."
            if helped := sum(case.is_semi_automatic for case in drawn):
                yield f"In {counted(helped, 'case')}, a user showed {subject} where the tumour is."
        if unscored := [case.name for case in self.cases if not case.scores]:
            yield f"Left out of every figure, for want of a usable reference: {listed(unscored)}."
        if (patients := len({case.patient for case in scored})) < _FEW_PATIENTS:
            yield f"With only {counted(patients, 'patient')}, the intervals of means are too narrow to rely on."
        runs = self.titled_runs.values()
        if any(FIGURES["unedited"].value(one) == 1 for run in runs for one in run.scored_on(self.structures[0])):
            yield "Some reference contours equal a model's. A reference that began as a model's contour favours it."

    @property
    def tables(self) -> list[Table]:
        """The labels used, and the scores, as text."""
        labels = Table("", ["Case", "Truth"], [[case.name, case.label] for case in self.cases if case.label])
        overlap, border = (
            Table("", ["Case", *one], text_rows(self.cases, one)) for one in (OVERLAP_COLUMNS, BORDER_COLUMNS)
        )
        tables = [labels, overlap, replace(border, note="\n".join(footnotes(self.cases)))]
        tables += map(self._nodes, self.structures[1:])
        if self.versus:
            tables += [replace(self.figures(name), title=name, note=self.winner(name)) for name in self.structures]
        return [*tables, replace(self.criteria_table, note=self.conclusion)] if self.verdicts else tables

    def _nodes(self, name: str) -> Table:
        def row(title: str, dice: float, hd95_mm: float, cases: list[Scored]) -> list[str]:
            return [title, number(dice), number(hd95_mm, 1), *map(str, node_totals(cases))]

        found = [(case.name, case.structures[name]) for case in self.cases if name in case.structures]
        rows = [row(title, one.scores.dice, one.scores.hd95_mm, [one]) for title, one in found]
        rows += [[], row("aggregated", self.aggregated_dice[name], np.nan, self.run.scored_on(name))]
        undrawn = sum(bool(case.scores) for case in self.cases) - len(found)
        note = f"Not scored in {counted(undrawn, 'case')} whose truth has no {name}." if undrawn else ""
        return Table(name, ["Case", "Dice", "HD95", "Nodes found", "Missed", "Invented"], rows, note)

    @property
    def criteria_table(self) -> Table:
        def cells(verdict: Verdict) -> list[str]:
            found = verdict.estimate
            return [verdict.figure.with_unit(found.mean), verdict.figure.interval(found), verdict.text]

        rows = [[verdict.criterion, *cells(verdict)] for verdict in self.verdicts]
        for row, verdict in zip(rows, self._verdicts_on(self.versus) if self.versus else (), strict=False):
            row.append(f"{verdict.text} ({cells(verdict)[0]})" if verdict.estimate.count else "–")
        columns = ["Criterion", "Measured", "95% interval", "Verdict", *["Model B"] * bool(self.versus)]
        return Table("Pass criteria", columns, rows, "A verdict is uncertain if the interval reaches across the limit.")

    def figures(self, structure: str) -> Table:
        figures = list(FIGURES.values())
        ours = estimated(figures, self.run.scored_on(structure))
        if not (self.versus and self.versus.scored_on(structure)):
            rows = []
            for figure, one in zip(figures, ours, strict=True):
                median = "" if figure.weight or figure.is_proportion else figure.with_unit(one.median)
                cells = [figure.title, str(one.count), figure.with_unit(one.mean), figure.interval(one), median]
                rows += [cells] if one.count else []
            return Table("Figures", ["Figure", "Cases", "Mean", "95% interval", "Median"], rows)
        theirs, pairs = estimated(figures, self.versus.scored_on(structure)), self._pairs(structure)
        changes = np.reshape([[one.value(a) - one.value(b) for one in figures] for a, b in pairs], (-1, len(figures)))
        differences = estimates(changes, [first.patient for first, _ in pairs])
        rows = []
        for figure, first, second, difference in zip(figures, ours, theirs, differences, strict=True):
            if figure.weight:  # a pooled ratio is no mean of the cases' differences
                difference = Estimate(0, first.mean - second.mean, *[np.nan] * 4)
            cells = [figure.with_interval(first), figure.with_interval(second), figure.with_interval(difference, "+")]
            rows += [[figure.title, *cells]] if first.count or second.count else []
        note = "Means, with 95% intervals in brackets. Differences are within each case."
        return Table("Side by side", ["Figure", "Model A", "Model B", "A minus B"], rows, note)

    def _pairs(self, structure: str) -> list[tuple[Scored, Scored]]:
        theirs = {case.name: case.structures.get(structure) for case in self.versus.cases} if self.versus else {}
        both = ((case.structures.get(structure), theirs.get(case.name)) for case in self.cases)
        return [(first, second) for first, second in both if first and second]

    def winner(self, structure: str) -> str:
        if not (pairs := self._pairs(structure)):
            return f"Model B has no {structure} to compare; these figures are model A's."
        first, second = ([one.scores.dice for one in side] for side in zip(*pairs, strict=True))
        found = contrast(first, second, [one.patient for one, _ in pairs])
        if not round(lead := found.difference.mean, 3):
            return "Both models have the same mean Dice."
        test = counted(found.difference.count, "patient")
        test += "" if isnan(found.wilcoxon_p) else f", Wilcoxon {p_clause(found.wilcoxon_p)}"
        chance = "is unlikely to be" if found.wilcoxon_p < SIGNIFICANCE else "could be"
        return f"Model {'A' if lead > 0 else 'B'} leads by {abs(lead):.3f} in Dice, which {chance} chance ({test})."
