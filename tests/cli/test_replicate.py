import re

import pytest

from nasoseg.experiments import papers
from tests.support.comparisons import run_here, sheet, write_cohort, write_recipe


def test_the_synthetic_table_stands_beside_the_papers(nasoseg):
    outcome = nasoseg("replicate", "--trials", 2)
    lines = [re.findall(r"(\d\.\d+) ±", line) for line in outcome.out.splitlines() if re.search("ours|paper  ", line)]
    ours, theirs = ([list(map(float, line)) for line in lines[side::2]] for side in (0, 1))
    assert outcome.status == 0 and len(ours) == len(theirs) == 10 and theirs[-1] == [0.987, 0.971, 0.911, 0.749]
    # XY and YZ each merge two classes of the three; XZ parts them all.
    assert [line[0] for line in ours] == pytest.approx([2 / 3, 2 / 3, 0.995] * 2 + [0.995] * 4, abs=0.04)
    assert min(line[3] for line in ours[6:]) > max(line[3] for line in ours[:6]) + 0.05


def test_a_cohort_fills_the_papers_layouts(nasoseg, tmp_path, monkeypatch):
    run_here(monkeypatch)
    quick = papers.load_recipe(str(write_recipe(tmp_path / "quick.toml", steps=6)))
    layout = papers.published().layouts[0]
    short = papers.published().model_copy(update={"layouts": (layout.model_copy(update={"lines": layout.lines[:1]}),)})
    monkeypatch.setattr(papers, "published", lambda: short)
    monkeypatch.setattr(papers, "load_recipe", lambda name: quick)
    data, out = write_cohort(tmp_path / "data", 2), tmp_path / "out"
    outcome = nasoseg("replicate", data, "-o", out, "--folds", 2, "--trials", 2)
    (dice,) = sheet(out / "summary.csv", method="svm (T1)", scope="box", metric="dice")
    for text in (outcome.out, (out / "summary.md").read_text("utf-8"), (out / "report.html").read_text("utf-8")):
        assert f"{float(dice['mean']):.3f} (0.558)" in text and "0.987 ± 0.002" in text


@pytest.mark.parametrize("arguments", [["data"], ["-o", "out"], ["--minutes", 1]])
def test_a_cohort_and_its_options_come_together(nasoseg, arguments):
    assert nasoseg("replicate", *arguments).status == 2
