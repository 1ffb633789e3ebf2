"""Tables of text, for the terminal, for Markdown and for the report."""

import re
from math import isnan
from statistics import fmean

from nasoseg.evaluation.statistics import Estimate
from nasoseg.evaluation.table import BORDER_COLUMNS, OVERLAP_COLUMNS
from nasoseg.experiments.comparison import SCOPES, Comparison, MethodRow, PairedTest, Scope, compare_pairs
from nasoseg.text import Table

METRIC_COLUMNS = OVERLAP_COLUMNS | BORDER_COLUMNS


def as_markdown(table: Table) -> str:
    lines = [list(map(markdown_text, line)) for line in (table.columns, *table.rows)]
    lines.insert(1, ["---", *["--:"] * (len(table.columns) - 1)])
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join(filter(None, (f"## {markdown_text(table.title)}", body, markdown_text(table.note)))) + "\n"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|&]|<(?! )", r"\\\g<0>", " ".join(text.split()))


def number(value: float, decimals: int = 3, sign: str = "") -> str:
    return "–" if isnan(value) else f"{value:{sign}.{decimals}f}"


def spread(mean: float, deviation: float, decimals: int = 3) -> str:
    return number(mean, decimals) + ("" if isnan(deviation) else f" ± {deviation:.{decimals}f}")


def ranking(comparison: Comparison) -> Table:
    def cells(row: MethodRow) -> list[str]:
        scan, box = row.summary["scan"], row.summary["box"]
        own = [fold.fits[-1] for fold in row.folds]
        return [
            row.name,
            str(len(row.cases)),
            spread(scan["dice"].mean, scan["dice"].deviation),
            _interval(scan["dice"]),
            f"{spread(box['dice'].mean, box['dice'].deviation)} ({box['dice'].count})",
            number(scan["hd95_mm"].mean, 1),
            f"{own[0].parameters:,}" if own[0].parameters else "–",
            f"{fmean(fit.steps for fit in own):,.0f}" if own[0].parameters else "–",
            number(fmean(sum(fit.seconds for fit in fold.fits) for fold in row.folds), 0),
            number(fmean(case.seconds for case in row.cases), 2),
        ]

    columns = ("Method", "Cases", "Dice", "95% interval", "Dice in the box", "HD95, mm")
    note = (
        "Mean ± standard deviation over cases; the interval is from resampling patients. In brackets are the cases in "
        "which a box held tumour. Parameters and steps are the row's own network's. Seconds include its localiser's. "
        "An empty mask's HD95 is the scan's diagonal."
    )
    costs = ("Parameters", "Steps", "Training, s", "s a case")
    return Table("Ranking", (*columns, *costs), list(map(cells, comparison.ranked)), note)


def tests_against_first(comparison: Comparison, scope: Scope) -> Table:
    def cells(pair: PairedTest) -> list[str]:
        found = pair.contrast
        p_values = (found.mann_whitney_p, pair.mann_whitney_holm, found.wilcoxon_p, pair.wilcoxon_holm)
        size = (number(found.difference.mean, sign="+"), _interval(found.difference, "+"))
        return [pair.first.name, str(found.difference.count), *size, *map(_p_value, p_values)]

    first = comparison.scored[0]
    pairs = compare_pairs(((row, first) for row in comparison.ranked if row is not first), scope)
    columns = ("Method", "Patients", "Dice difference", "95% interval", "Mann–Whitney p", "Holm", "Wilcoxon p", "Holm")
    note = "Two-sided. Wilcoxon's test is paired by patient. Holm's correction is over the rows of this table."
    return Table(f"{SCOPES[scope]}: against {first.name}", columns, list(map(cells, pairs)), note)


def every_metric(comparison: Comparison, scope: Scope) -> Table:
    def cells(row: MethodRow) -> list[str]:
        found = ((row.summary[scope][metric], decimals) for metric, decimals in METRIC_COLUMNS.values())
        return [row.name, *(number(one.mean, decimals) for one, decimals in found)]

    note = "Means. HD, HD95, MSD and APL are in mm; SDice is the surface Dice at 2 mm."
    return Table(
        f"{SCOPES[scope]}: every metric", ("Method", *METRIC_COLUMNS), list(map(cells, comparison.ranked)), note
    )


def conditions(comparison: Comparison) -> list[str]:
    """What a reader must know before quoting the figures."""
    entries, budget = comparison.entries, comparison.budget
    kind = "generated phantoms" if all(entry.is_phantom for entry in entries) else "patients"
    grid = "each reference scan's own grid" if comparison.is_on_source_grid else "the cache's grid"
    lines = [
        f"{len(entries)} cases of {len({entry.patient for entry in entries})} {kind}, in {comparison.folds} folds by "
        f"patient with seed {comparison.seed}, scored on {grid}."
    ]
    if budget.minutes:
        lines.append(
            f"Each method had {budget.minutes:g} min a fold, of which a localiser took {budget.localiser:.3g}."
        )
    elif budget.localiser:
        lines.append(f"A localiser had {budget.localiser:g} min a fold, and the others ran their recipes' steps.")
    else:
        lines.append("Each method ran its recipe's steps, which need not take equal time.")
    if hardware := sorted({fit.hardware for row in comparison.scored for fold in row.folds for fit in fold.fits}):
        warning = ", so the times are not comparable" * (len(hardware) > 1)
        lines.append(f"Trained on {' and on '.join(hardware)}{warning}.")
    if healthy := sum(not entry.tumour_ml for entry in entries):
        lines.append(f"Cases with no tumour: {healthy}. Their Dice is 1 if nothing is drawn, and else 0.")
    return lines


def _interval(estimate: Estimate, sign: str = "") -> str:
    return "–" if isnan(estimate.low) else f"{estimate.low:{sign}.3f} to {estimate.high:{sign}.3f}"


def _p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else number(value)
