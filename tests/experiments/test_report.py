from dataclasses import replace

import numpy as np
import pytest

from nasoseg import DISCLAIMER
from nasoseg.evaluation.metrics import METRICS, NodeCounts, Scores, StructureScores
from nasoseg.experiments.comparison import CaseRecord, Comparison, FitRecord, FoldRecord, Measured, MethodRow
from nasoseg.experiments.methods import Method
from nasoseg.experiments.papers import papers_methods, papers_tables, published
from nasoseg.experiments.plan import Budget
from nasoseg.experiments.report import write_report
from nasoseg.experiments.tables import verdict
from nasoseg.recipe import load_recipe
from nasoseg.training.cache import CacheEntry
from tests.support.browser import browser, page  # noqa: F401
from tests.support.comparisons import sheet

ODD = "=<img src=x onerror=alert(1)>|$\\frac$ 鼻"
STEPS = np.arange(1, 7) / 100


def measured(dice):
    return Measured(scores=replace(Scores(*[0.5] * len(METRICS)), dice=dice), roc=((0.1, 0.9), (0.01, 0.5)))


def row(method, dices, hardware="cpu × 1"):
    if isinstance(method, str):
        method = Method(method, load_recipe("default"), "dcnet")
    shared = {"name": "@case", "seconds": 1, "box": None}
    cases = [
        CaseRecord(number=n, patient=n, scan=measured(dice), in_box=measured(dice + 0.1) if n else None, **shared)
        for n, dice in enumerate(dices)
    ]
    fits = [
        FitRecord(steps=5, seconds=seconds, parameters=count, hardware=hardware)
        for seconds, count in ((7, 9), (3, 1234))
    ]
    return MethodRow(method, (FoldRecord(fits=fits, cases=cases),), None)


def comparison(*rows):
    shared = {"sequences": ("T2",), "spacing_mm": (5, 1, 1), "is_phantom": True, "fat_suppressed_t2": None}
    entries = tuple(CacheEntry(number=n, patient=n, tumour_ml=1, checksum=0, **shared) for n in range(6))
    return Comparison(rows, entries, 2, Budget(3), 0, True)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    output, first = tmp_path_factory.mktemp("report"), row("first", 0.5 + STEPS)
    broken = MethodRow(replace(first.method, title="broken"), (), "<b>diverged</b>")
    found = comparison(first, row("worse", 0.5 - STEPS, "cuda"), row(ODD, 0.6 + 2 * STEPS), broken)
    write_report(output, found)
    return output


def test_the_tables_rank_and_test_the_rows(written):
    text = (written / "summary.md").read_text("utf-8")
    assert "| first | 6 | 0.535 ± 0.019 |" in text and "| 0.640 ± 0.016 (5) | 0.5 | 1,234 | 5 | 10 | 1.00 |" in text
    assert text.index("onerror") < text.index("| first") < text.index("| worse")
    # 2/924 and 2/64, and Holm's correction for three pairs.
    (line,) = (line for line in text.splitlines() if line.startswith("| worse | 6 | -0.070 |"))
    assert line.endswith("| 0.002 | 0.006 | 0.031 | 0.094 |")
    assert "generated phantoms" in text and "not comparable" in text and "=\\<img src=x onerror=alert(1)>\\|" in text
    (pair,) = sheet(written / "pairs.csv", first="first", second="worse", scope="scan")
    assert (float(pair["dice_difference"]), float(pair["wilcoxon_holm"])) == pytest.approx((0.07, 3 * 2 / 64))
    (summary,) = sheet(written / "summary.csv", method="worse", scope="box", metric="dice")
    assert (summary["cases"], summary["mean"]) == ("5", "0.56")
    assert len(sheet(written / "cases.csv", method=f"'{ODD}", case="'@case")) == 11


def test_the_page_stands_alone_and_names_stay_text(page, written, tmp_path):  # noqa: F811
    page.set_viewport_size({"width": 768, "height": 1024})
    page.goto((written / "report.html").rename(tmp_path / "alone.html").as_uri())
    assert page.locator("table").first.locator("td:first-child").all_inner_texts() == [ODD, "first", "worse"]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 1000)") == [True, True]
    assert "broken: <b>diverged</b>" in page.inner_text("#failures") and DISCLAIMER in page.inner_text("header")
    assert page.inner_text("#verdict").startswith(f"{ODD} scored highest")
    assert page.evaluate("[...document.querySelectorAll('html, .scrolls')].every(e => e.scrollWidth <= e.clientWidth)")
    for scope, title in (("scan", "Whole scan"), ("box", "Inside the localiser's box")):
        (pair,) = sheet(written / "pairs.csv", first="first", second="worse", scope=scope)
        cells = page.locator("section", has_text=f"{title}: against").locator("tr", has_text="worse").locator("td")
        assert cells.all_inner_texts()[4:] == [f"{float(value):.3f}" for value in list(pair.values())[-4:]]


def test_one_sentence_says_who_won_and_whether_by_chance():
    first, better, mixed = row("a", 0.5 + STEPS), row("b", 0.6 + 2 * STEPS), row("c", 0.54 - 9 * (STEPS - 0.035))
    assert verdict(comparison(first, better)) == (
        "b won, with a mean Dice of 0.670, and its lead over a (0.535) is unlikely to be chance "
        "(6 patients, corrected Wilcoxon p = 0.031)."
    )
    assert verdict(comparison(first, mixed)).startswith("c scored highest, with a mean Dice of 0.540, but its lead")
    assert "could be chance (only 1 patient)" in verdict(comparison(row("a", [0.1]), row("b", [0.9])))
    assert "No method won" in verdict(comparison(first, row("twin", 0.5 + STEPS)))
    assert "no other method" in verdict(comparison(first))


def test_nodes_are_reported_for_the_cases_that_have_them_drawn(tmp_path):
    def nodes(dice, size_ml, *counts):
        scores = replace(measured(dice).scores, predicted_ml=size_ml, truth_ml=size_ml)
        return {"GTVn": StructureScores(scores, NodeCounts(*counts))}

    plain = row("first", [0.5] * 4)
    others = (nodes(0.9, 7, 2, 0, 1), nodes(0.5, 1, 1, 2, 0), nodes(1, 0, 0, 0, 0), {})
    cases = [case.model_copy(update={"others": one}) for case, one in zip(plain.cases, others, strict=True)]
    FoldRecord(fits=plain.folds[0].fits, cases=cases).write(tmp_path / "fold.json")
    write_report(tmp_path, comparison(replace(plain, folds=(FoldRecord.read(tmp_path / "fold.json"),)), row("b", [1])))
    assert "| first | 3 | 0.850 | 0.500 to 0.900 | 0.800 | 3 | 2 | 1 |" in (tmp_path / "summary.md").read_text("utf-8")
    lines = sheet(tmp_path / "cases.csv", method="first", scope="scan")
    assert [line["GTVn_nodes_missed"] for line in lines] == ["0", "2", "0", ""]
    assert [line["mean"] for line in sheet(tmp_path / "summary.csv", metric="GTVn_nodes_found")] == ["0.6"]


def test_when_every_row_fails_no_old_figure_stays(tmp_path):
    first = row("first", 0.5 + STEPS)
    write_report(tmp_path, comparison(first))
    write_report(tmp_path, comparison(MethodRow(first.method, (), "diverged")))
    assert sheet(tmp_path / "cases.csv") == [] and "0.535" not in (tmp_path / "summary.md").read_text("utf-8")


def test_the_papers_layouts_take_each_row_from_its_own_method():
    methods = papers_methods()
    assert len({method.name for method in methods}) == len(methods) == 28
    rows = [row(method, [number / 100] * 2) for number, method in enumerate(methods) if method.name != "svm (T1)"]
    cropped, whole, networks, _ = papers_tables(comparison(*rows))
    assert cropped.rows[0][:3] == ["SVM, T1", "failed (0.570)", "failed (0.558)"]
    assert (cropped.rows[-1][2], whole.rows[-1][2]) == ("0.230 (0.820)", "0.130 (0.813)")
    assert networks.rows[-1][:2] == ["DCNet", "0.210 (0.773)"]
    assert all(line.method.recipe.localiser is None for line in published().layouts[2].lines)
