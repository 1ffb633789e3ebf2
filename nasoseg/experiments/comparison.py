"""The outcome of a cross-validation. A worker's record is written last and whole, so that it vouches for the work."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from nasoseg.atomic import whole_file
from nasoseg.evaluation.figures import Scored
from nasoseg.evaluation.metrics import METRICS, Scores, StructureScores
from nasoseg.evaluation.statistics import Difference, Estimate, contrast, estimates, holm
from nasoseg.experiments.methods import Method
from nasoseg.experiments.plan import Budget, Limits
from nasoseg.training.cache import CacheEntry

Scope = Literal["scan", "box"]
SCOPES: dict[Scope, str] = {"scan": "Whole scan", "box": "Inside the localiser's box"}


class Record(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    def write(self, path: Path) -> None:
        with whole_file(path) as staged:
            staged.write_text(self.model_dump_json(), "utf-8")

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if the work is still to be done, or to be done again."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            return None


class FitRecord(Record, frozen=True):
    """`parameters` is None for a stage that is no network."""

    steps: int
    seconds: float
    parameters: int | None
    hardware: str


class Measured(Record, frozen=True):
    """`roc` has the false and the true positive rate at each threshold, or nothing if the truth is of one class."""

    scores: Scores
    roc: tuple[tuple[float, float], ...]


class CaseRecord(Record, frozen=True):
    """`box` is on the scoring grid. It and `in_box` are None if none of the localiser's boxes holds any tumour."""

    number: int
    patient: int
    name: str
    seconds: float
    scan: Measured
    box: Limits | None
    in_box: Measured | None
    others: dict[str, StructureScores] = {}  # the further structures that were drawn in this case's label


class FoldRecord(Record, frozen=True):
    """`fits` are those of all the stages that the method runs, the localiser first."""

    fits: tuple[FitRecord, ...]
    cases: tuple[CaseRecord, ...]


@dataclass(frozen=True, eq=False)
class MethodRow:
    """A row with a `problem` has no folds."""

    method: Method
    folds: tuple[FoldRecord, ...]
    problem: str | None

    @property
    def name(self) -> str:
        return self.method.name

    @property
    def cases(self) -> list[CaseRecord]:
        return [case for fold in self.folds for case in fold.cases]

    def measured(self, scope: Scope) -> list[tuple[CaseRecord, Measured]]:
        return [(case, one) for case in self.cases if (one := case.scan if scope == "scan" else case.in_box)]

    def scored_on(self, structure: str) -> list[Scored]:
        found = ((case.patient, case.others.get(structure)) for case in self.cases)
        return [Scored(patient, one.scores, one.nodes) for patient, one in found if one]

    @cached_property
    def summary(self) -> dict[Scope, dict[str, Estimate]]:
        """Each metric over the cases for which it has a meaning."""

        def over(measured: list[tuple[CaseRecord, Measured]]) -> dict[str, Estimate]:
            values = np.reshape([astuple(one.scores) for _, one in measured], (-1, len(METRICS)))
            return dict(zip(METRICS, estimates(values, [case.patient for case, _ in measured]), strict=True))

        return {scope: over(self.measured(scope)) for scope in SCOPES}


@dataclass(frozen=True)
class Comparison:
    rows: tuple[MethodRow, ...]
    entries: tuple[CacheEntry, ...]
    folds: int
    budget: Budget
    seed: int
    is_on_source_grid: bool

    @property
    def scored(self) -> list[MethodRow]:
        return [row for row in self.rows if not row.problem]

    @property
    def ranked(self) -> list[MethodRow]:
        return sorted(self.scored, key=lambda row: -row.summary["scan"]["dice"].mean)

    @property
    def failed(self) -> list[MethodRow]:
        return [row for row in self.rows if row.problem]

    @property
    def further_structures(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.scored for case in row.cases for name in case.others))

    @cached_property
    def pairs(self) -> "dict[Scope, list[PairedTest]]":
        """Every two rows, corrected together, so that the page and the sheet give one p-value for one question."""
        return {scope: _compare_pairs(list(combinations(self.scored, 2)), scope) for scope in SCOPES}

    def between(self, first: MethodRow, second: MethodRow, scope: Scope) -> "PairedTest":
        pair = next(pair for pair in self.pairs[scope] if {pair.first, pair.second} == {first, second})
        if pair.first is first:
            return pair
        size = pair.contrast.difference
        size = replace(size, mean=0 - size.mean, median=0 - size.median, low=0 - size.high, high=0 - size.low)
        return replace(pair, first=first, second=second, contrast=replace(pair.contrast, difference=size))


@dataclass(frozen=True)
class PairedTest:
    first: MethodRow
    second: MethodRow
    contrast: Difference
    mann_whitney_holm: float
    wilcoxon_holm: float


def _compare_pairs(pairs: list[tuple[MethodRow, MethodRow]], scope: Scope) -> list[PairedTest]:
    contrasts = [_on_shared_cases(first, second, scope) for first, second in pairs]
    unpaired, paired = holm([one.mann_whitney_p for one in contrasts]), holm([one.wilcoxon_p for one in contrasts])
    return [PairedTest(*rows, contrasts[place], unpaired[place], paired[place]) for place, rows in enumerate(pairs)]


def _on_shared_cases(first: MethodRow, second: MethodRow, scope: Scope) -> Difference:
    theirs = {case.number: one.scores.dice for case, one in second.measured(scope)}
    shared = [(case, one.scores.dice) for case, one in first.measured(scope) if case.number in theirs]
    return contrast(
        [dice for _, dice in shared], [theirs[case.number] for case, _ in shared], [case.patient for case, _ in shared]
    )
