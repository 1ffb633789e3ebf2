"""A cohort's figures for one structure, each with its interval over patients, and the criteria that a user sets."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import isnan, nan
from operator import attrgetter
from typing import Literal, Self

import numpy as np

from nasoseg.datasets.structure_names import is_same_name
from nasoseg.errors import UsageError
from nasoseg.evaluation.metrics import Corrections, NodeCounts, Scores
from nasoseg.evaluation.statistics import Estimate, estimates, share_interval
from nasoseg.text import listed


@dataclass(frozen=True)
class Scored:
    """One structure of one case. Only further structures have `nodes`, and only `evaluate` measures `corrections`."""

    patient: str | int
    scores: Scores
    nodes: NodeCounts | None = None
    corrections: Corrections | None = None


@dataclass(frozen=True)
class Figure:
    """The mean of `value` over cases, or its pooled ratio if they have a `weight`. A share is shown in percent."""

    title: str
    value: Callable[[Scored], float] = field(repr=False)
    better: Literal["higher", "lower"]
    decimals: int
    unit: str = ""
    weight: Callable[[Scored], float] | None = field(default=None, repr=False)
    is_proportion: bool = False  # of cases or of nodes

    def shown(self, value: float, sign: str = "") -> str:
        return number(100 * value if self.unit == "%" else value, self.decimals, sign)

    def with_unit(self, value: float, sign: str = "") -> str:
        return self.shown(value, sign) + ("" if isnan(value) else self.suffix)

    @property
    def suffix(self) -> str:
        return " mm" if self.unit == "mm" else self.unit

    def interval(self, estimate: Estimate, sign: str = "") -> str:
        low, high = self.shown(estimate.low, sign), self.with_unit(estimate.high, sign)
        return "–" if isnan(estimate.low) else f"{low} to {high}"

    def with_interval(self, estimate: Estimate, sign: str = "") -> str:
        bounds = f" ({self.shown(estimate.low, sign)} to {self.shown(estimate.high, sign)})"
        return self.with_unit(estimate.mean, sign) + ("" if isnan(estimate.low) else bounds)


def number(value: float, decimals: int = 3, sign: str = "") -> str:
    return "–" if isnan(value) else f"{value:{sign}z.{decimals}f}"


def p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else number(value)


def p_clause(value: float) -> str:
    return f"p {'= ' * (value >= 0.001)}{p_value(value)}"


def _at(path: str) -> Callable[[Scored], float]:
    part, read = path.partition(".")[0], attrgetter(path)
    return lambda one: float(read(one)) if getattr(one, part) else nan


def _both_ml(one: Scored) -> float:
    return float(np.nansum([one.scores.predicted_ml, one.scores.truth_ml]))


def _true_nodes(one: Scored) -> float:
    return one.nodes.found + one.nodes.missed if one.nodes else 0


def _share_found(one: Scored) -> float:
    return one.nodes.found / _true_nodes(one) if one.nodes and _true_nodes(one) else nan


def _unedited(one: Scored) -> float:
    """No contour where none was wanted is no contour accepted: most of a cohort may have no nodes."""
    is_nothing = one.scores.predicted_ml == one.scores.truth_ml == 0
    return nan if is_nothing else float(bool(one.corrections and one.corrections.is_unedited))


FIGURES = {
    "unedited": Figure("Accepted unedited", _unedited, "higher", 0, "%", is_proportion=True),
    "dice": Figure("Dice", _at("scores.dice"), "higher", 3),
    "aggregated_dice": Figure("Aggregated Dice", _at("scores.dice"), "higher", 3, weight=_both_ml),
    "surface_dice": Figure("Surface Dice", _at("corrections.surface_dice"), "higher", 3),
    "hd95": Figure("HD95", _at("scores.hd95_mm"), "lower", 1, "mm"),
    "msd": Figure("Mean surface distance", _at("scores.mean_surface_distance_mm"), "lower", 2, "mm"),
    "added_path": Figure("Added path", _at("corrections.added_path_mm"), "lower", 0, "mm"),
    "deleted_path": Figure("Deleted path", _at("corrections.deleted_path_mm"), "lower", 0, "mm"),
    "sensitivity": Figure("Sensitivity", _at("scores.sensitivity"), "higher", 3),
    "volume_error": Figure("Volume error", _at("scores.rvd"), "lower", 1, "%"),
    "nodes_found": Figure("Nodes found", _share_found, "higher", 0, "%", _true_nodes, is_proportion=True),
    "nodes_invented": Figure("Nodes invented a case", _at("nodes.invented"), "lower", 2),
}


def estimated(figures: Sequence[Figure], cases: Sequence[Scored]) -> list[Estimate]:
    shape, patients = (len(cases), len(figures)), [case.patient for case in cases]
    values = np.reshape([[figure.value(case) for figure in figures] for case in cases], shape)
    weights = np.reshape([[one.weight(case) if one.weight else 1 for one in figures] for case in cases], shape)
    found = estimates(values, patients, weights)
    for column, figure in enumerate(figures):
        counted = {patient for patient, value in zip(patients, values[:, column], strict=True) if not isnan(value)}
        if figure.is_proportion and counted:
            low, high = share_interval(found[column].mean, len(counted))
            found[column] = replace(found[column], low=low, high=high)
    return found


def aggregated_dice(cases: Sequence[Scored]) -> float:
    """Twice all the overlap over all the volume, so that a case with nothing to find earns nothing."""
    total_ml = sum(map(_both_ml, cases))
    return sum(case.scores.dice * _both_ml(case) for case in cases) / total_ml if total_ml else nan


def node_totals(cases: Sequence[Scored]) -> list[int]:
    """Found, missed and invented."""
    counts = [case.nodes for case in cases if case.nodes]
    return [sum(one.found for one in counts), sum(one.missed for one in counts), sum(one.invented for one in counts)]


_NUMBER = r"\d*[.,]?\d+"
_CRITERION = re.compile(
    rf"(?:(?P<structure>.+):)?(?P<key>\w+)(?P<sign>[<>]?=)(?P<limit>{_NUMBER})(?P<unit>%|mm)?"
    rf"(?:@(?P<share>{_NUMBER})%)?"
)


@dataclass(frozen=True)
class Criterion:
    """A limit on a figure or, with `share`, one that this share of the cases must keep. No `structure`: the primary."""

    structure: str | None
    key: str
    limit: float
    share: float | None

    @classmethod
    def of(cls, text: str) -> Self:
        def refusal(problem: str) -> UsageError:
            return UsageError("`require`", f"{text!r} {problem}.")

        if not (parts := _CRITERION.fullmatch(re.sub(r"\s*([<>=@%:]|mm\b)\s*", r"\1", text.strip()))):
            raise refusal("is no criterion; write one such as dice=0.8, hd95=5@90% or GTVn:nodes_found=90%")
        key, unit = parts["key"].lower(), parts["unit"]
        if not (figure := FIGURES.get(key)):
            raise refusal(f"names no figure; choose among {', '.join(FIGURES)}")
        if parts["sign"] not in ("=", ">=" if figure.better == "higher" else "<="):
            raise refusal(f"points the wrong way, as {figure.better} is better; write it with = alone")
        limit = float(parts["limit"].replace(",", ".")) / (100 if unit == "%" else 1)
        share = float(parts["share"].replace(",", ".")) / 100 if parts["share"] else None
        if unit and (unit == "mm") != (figure.unit == "mm"):
            raise refusal(f"is in the wrong unit; leave out {unit}")
        if max(limit if figure.better == "higher" or (figure.unit == "%" and not unit) else 0, share or 0) > 1:
            raise refusal("asks for more than all; write a share such as 0.8 or 80%")
        if share is not None and (figure.weight or figure.is_proportion):
            raise refusal("is a figure of the whole cohort; leave out the @ and what follows it")
        return cls(parts["structure"], key, limit, share)

    def structure_among(self, names: Sequence[str]) -> str:
        """`names` are those that are scored, the primary first."""
        if not (fitting := [name for name in names if not self.structure or is_same_name(name, self.structure)]):
            raise UsageError("`require`", f"names {self.structure}, but only {listed(names)} can be scored here.")
        return fitting[0]

    def keeps(self, value: float) -> bool:
        # Rounded, or a mean of exactly the limit might fail by its last bit.
        return round(value - self.limit, 9) * (1 if FIGURES[self.key].better == "higher" else -1) >= 0

    def judged(self, structure: str, cases: Sequence[Scored]) -> "Verdict":
        figure = FIGURES[self.key]
        limit = f"{self.limit * (100 if figure.unit == '%' else 1):g}{figure.suffix}"
        text = f"{structure}: {figure.title} {'≥' if figure.better == 'higher' else '≤'} {limit}"
        if self.share is None:
            (found,) = estimated([figure], cases)
            text += "" if figure.weight or figure.is_proportion else " on average"
            return Verdict(text, figure, found, self.keeps(found.mean), self.keeps(found.low) == self.keeps(found.high))

        def passes(case: Scored) -> float:
            """A case that has no value because it has no prediction does not pass."""
            value = figure.value(case)
            return nan if isnan(value) and not isnan(case.scores.predicted_ml) else float(self.keeps(value))

        passing = replace(FIGURES["unedited"], value=passes)
        (found,) = estimated([passing], cases)
        is_met, is_sure = round(found.mean - self.share, 9) >= 0, not found.low < self.share <= found.high
        return Verdict(f"{text} in {100 * self.share:g}% of cases", passing, found, is_met, is_sure)


@dataclass(frozen=True)
class Verdict:
    """A criterion that no case can test is not met. It `is_one_sided` if the interval lies on one side of the limit."""

    criterion: str
    figure: Figure
    estimate: Estimate
    is_met: bool
    is_one_sided: bool

    @property
    def is_certain(self) -> bool:
        return self.is_one_sided and not isnan(self.estimate.low)

    @property
    def text(self) -> str:
        if not self.estimate.count:
            return "Not met: no case to test it"
        return ("Met" if self.is_met else "Not met") + ("" if self.is_certain else ", but uncertain")
