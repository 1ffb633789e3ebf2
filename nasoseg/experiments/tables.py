"""Tables of text, for the terminal, for Markdown and for the report."""

import re
from collections.abc import Mapping
from math import isnan
from statistics import fmean

from nasoseg.evaluation.figures import FIGURES, estimated, node_totals, number, p_clause, p_value
from nasoseg.evaluation.statistics import SIGNIFICANCE, Estimate
from nasoseg.evaluation.table import BORDER_COLUMNS, OVERLAP_COLUMNS
from nasoseg.experiments.comparison import SCOPES, Comparison, MethodRow, PairedTest, Scope
from nasoseg.text import Table, counted

METRIC_COLUMNS = OVERLAP_COLUMNS | BORDER_COLUMNS


def as_markdown(table: Table) -> str:
    lines = [list(map(markdown_text, line)) for line in (table.columns, *table.rows)]
    lines.insert(1, ["---", *["--:"] * (len(table.columns) - 1)])
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join(filter(None, (f"## {markdown_text(table.title)}", body, markdown_text(table.note)))) + "\n"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|&]|<(?! )", r"\\\g<0>", " ".join(text.split()))


def spread(mean: float, deviation: float, decimals: int = 3) -> str:
    return number(mean, decimals) + ("" if isnan(deviation) else f" ± {deviation:.{decimals}f}")


def verdict(comparison: Comparison) -> str:
    """One sentence. The winner is clear only if Wilcoxon's corrected test parts it from each of the others."""
    if not comparison.scored:
        return "No method could be scored."
    best, *others = comparison.ranked
    dices = {row: number(row.summary["scan"]["dice"].mean) for row in comparison.scored}
    if not others:
        return f"{best.name} scored a mean Dice of {dices[best]}, and there is no other method to compare it with."
    if dices[best] == dices[others[0]]:
        return f"No method won: {best.name} and {others[0].name} both scored a mean Dice of {dices[best]}."
    pairs = [comparison.between(best, row, "scan") for row in others]
    close = [one for one in pairs if not (one.wilcoxon_holm < SIGNIFICANCE and one.contrast.difference.mean > 0)]
    pair = (close or pairs)[0]
    patients = counted(pair.contrast.difference.count, "patient")
    test = (
        f"only {patients}"
        if isnan(pair.wilcoxon_holm)
        else f"{patients}, corrected Wilcoxon {p_clause(pair.wilcoxon_holm)}"
    )
    lead = f"lead over {pair.second.name} ({dices[pair.second]})"
    if close:
        return (
            f"{best.name} scored highest, with a mean Dice of {dices[best]}, but its {lead} could be chance ({test})."
        )
    rest = " and over the rest" * (len(others) > 1)
    return (
        f"{best.name} won, with a mean Dice of {dices[best]}, and its {lead}{rest} is unlikely to be chance ({test})."
    )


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
        return [pair.first.name, str(found.difference.count), *size, *map(p_value, p_values)]

    first = comparison.scored[0]
    pairs = [comparison.between(row, first, scope) for row in comparison.ranked if row is not first]
    columns = ("Method", "Patients", "Dice difference", "95% interval", "Mann–Whitney p", "Holm", "Wilcoxon p", "Holm")
    note = "Two-sided. Wilcoxon's test is paired by patient. Holm's correction is over all pairs, as in pairs.csv."
    return Table(f"{SCOPES[scope]}: against {first.name}", columns, list(map(cells, pairs)), note)


def further_structure(comparison: Comparison, name: str) -> Table:
    figures = [FIGURES["aggregated_dice"], FIGURES["dice"]]
    rows = []
    for row in comparison.ranked:
        if cases := row.scored_on(name):
            pooled, dice = estimated(figures, cases)
            dices = (number(pooled.mean), _interval(pooled), number(dice.mean))
            rows.append([row.name, str(len(cases)), *dices, *map(str, node_totals(cases))])
    columns = ("Method", "Cases", "Aggregated Dice", "95% interval", "Mean Dice", "Nodes found", "Missed", "Invented")
    note = f"Only the cases whose label has {name}, drawn or empty, and the methods that draw it."
    return Table(name, columns, rows, note)


def every_metric(comparison: Comparison, scope: Scope) -> list[Table]:
    """Two tables, as one would not fit a tablet."""

    def table(title: str, columns: Mapping[str, tuple[str, int]], note: str) -> Table:
        rows = [
            [row.name, *(number(row.summary[scope][metric].mean, decimals) for metric, decimals in columns.values())]
            for row in comparison.ranked
        ]
        return Table(f"{SCOPES[scope]}: {title}", ("Method", *columns), rows, note)

    units = "Means. HD, HD95, MSD and APL are in mm; SDice is the surface Dice at 2 mm."
    return [table("overlap", OVERLAP_COLUMNS, "Means."), table("the other metrics", BORDER_COLUMNS, units)]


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
