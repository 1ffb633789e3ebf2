import base64
import io

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from nasoseg.evaluation.figures import FIGURES, Criterion, Scored, estimated
from nasoseg.evaluation.metrics import corrections, path_beyond_mm, score
from nasoseg.evaluation.pictures import TRUTH_COLOUR
from nasoseg.grid import Grid, Volume
from nasoseg.inference.segmentation import ModelUsed
from nasoseg.io.nifti import Mark
from nasoseg.outputs.pages.drawing import OUTLINE_COLOUR
from nasoseg.outputs.result import Result, StructureFound, structure_file, write_result
from tests.support.browser import browser, page  # noqa: F401
from tests.support.cohorts import noise, save

# Slices of 3 mm and pixels of 1 mm; columns run to the patient's right.
GRID = Grid((8, 60, 60), np.array([[0, 0, 1.0, -30], [0, 1, 0, -30], [3, 0, 0, 0], [0, 0, 0, 1]]))
ODD = "<img src=x onerror=alert(1)>鼻"
SHIFTS = {"p0": 0, "p1": 0, "p2": 1, "p3": 2, "p4": 4, "p5": 10}


def block(shift=0, side=20):
    voxels = np.zeros(GRID.shape, bool)
    voxels[2:5, 10 : 10 + side, 10 + shift : 10 + shift + side] = True
    return Volume(voxels, GRID)


def result_in(folder, masks, model, *, was_trained_on=False):
    for name, voxels in masks.items():
        save(folder / structure_file(name), voxels, GRID, mark=Mark.AUTOMATIC)
    save(folder / "mask.nii.gz", masks["GTVp"], GRID, mark=Mark.AUTOMATIC)
    used = ModelUsed(model, "0123abcd", "dcnet", False, was_trained_on)
    structures = {name: StructureFound(volume_ml=1) for name in masks}
    write_result(folder, Result(case=folder.name, status="ok", model=used, structures=structures))


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    root, node = tmp_path_factory.mktemp("cohort"), np.roll(block(side=5).voxels, 35, axis=1)
    for name, shift in SHIFTS.items():
        save(root / "truth" / name / "T2.nii.gz", noise(0, GRID), GRID)
        save(root / "truth" / name / "GTVp.nii.gz", block().voxels, GRID)
        save(root / "truth" / name / "GTVn.nii.gz", node, GRID)
        masks = {"GTVp": block(shift).voxels, "GTVn": np.roll(node, shift, axis=2)}
        result_in(root / "new" / name, masks, ODD, was_trained_on=name == "p0")
        result_in(root / "old" / name, {"GTVp": block(2 * shift + 1).voxels}, "old")
    return root


@pytest.mark.parametrize(("tolerance_mm", "per_slice_mm"), [(0, 48), (1, 44), (3.9, 12 + 20), (4, 0)])
def test_path_within_the_tolerance_need_not_be_drawn(tolerance_mm, per_slice_mm):
    # Of a square that is 4 mm off, the far side and the ends of two more lie outside the other, the near side inside.
    assert path_beyond_mm(block(4), block(), tolerance_mm) == 3 * per_slice_mm


def test_an_outline_in_the_next_slice_is_no_help():
    taller = block().voxels.copy()
    taller[5] = taller[4]
    edits = corrections(block(), Volume(taller, GRID), 10)
    assert (edits.added_path_mm, edits.deleted_path_mm, edits.surface_dice, edits.is_unedited) == (80, 0, 1, False)


def test_intervals_are_over_patients_and_a_share_of_all_promises_little():
    cases = [Scored(n, score(block(n), block()), None, corrections(block(), block(), 2)) for n in range(5)]
    dice, unedited = estimated([FIGURES["dice"], FIGURES["unedited"]], cases)
    assert (unedited.low, unedited.high) == pytest.approx(stats.binomtest(5, 5).proportion_ci(method="wilson"))
    twice, _ = estimated([FIGURES["dice"], FIGURES["unedited"]], cases * 2)
    assert (twice.low, twice.high) == pytest.approx((dice.low, dice.high)) and dice.low < 0.9 < dice.high
    texts = ("dice=0.5", "dice >= 0,9", "Dice=91%", "dice=0.99", "hd95<=2 mm@60%", "nodes_found=0.5")
    assert [Criterion.of(text).judged("GTVp", cases).text for text in texts] == [
        "Met",
        "Met, but uncertain",
        "Not met, but uncertain",
        "Not met",
        "Met, but uncertain",
        "Not met: no case to test it",
    ]


def test_the_report_stands_alone_and_tells_the_truth(nasoseg, cohort, page, tmp_path):  # noqa: F811
    criteria = ("--require", "dice=0.6", "--require", "unedited=50%", "--require", "gtvn:nodes_found=80%")
    options = ("--report", tmp_path / "r.html", "--versus", cohort / "old", "--tolerance", 3, *criteria)
    outcome = nasoseg("evaluate", cohort / "new", cohort / "truth", *options)
    assert outcome.status == 1 and "Model A was trained on the patients of 1 case here (p0)" in outcome.err
    page.goto((tmp_path / "r.html").as_uri())
    for media, width_px in (("print", 688), ("screen", 768)):  # A4 within its margins, and a tablet
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width_px, "height": 1024})
        assert page.locator("html, .scrolls").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")
    assert "only 2 of the 3 criteria" in page.inner_text("#verdict") and "no fair test" in page.inner_text("#verdict")
    assert "Without them, its mean Dice is 0.830" in page.inner_text("#warnings")
    measured = page.locator("#criteria td:nth-child(2)").all_inner_texts()
    assert measured == [f"{1 - sum(SHIFTS.values()) / 120:.3f}", "33%", "83%"]
    text = page.inner_text("main")
    assert "Model A leads by 0.183 in Dice, which is unlikely to be chance (6 patients, Wilcoxon p = 0.031)" in text
    assert "5 of 6 nodes found, 1 missed, 1 invented" in text and "within 3 mm of each other" in text
    assert f"{ODD} (dcnet, 0123abcd)" in text
    worst = page.locator("figure.worst").first
    assert worst.inner_text().startswith("p5: Dice 0.500")
    png = base64.b64decode(worst.locator("img").get_attribute("src").partition(",")[2])
    panel = np.asarray(Image.open(io.BytesIO(png)))[:, :300]
    drawn, true = (np.argwhere((panel == colour).all(2)).mean(0) for colour in (OUTLINE_COLOUR, TRUTH_COLOUR))
    # The model's lies 10 mm to the patient's right, which is the viewer's left.
    assert (drawn - true) * 80 / 300 == pytest.approx((0, -10), abs=1)


def test_bad_criteria_and_targets_are_refused_before_anything_is_written(nasoseg, cohort, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    for options, status, cause in (
        (("--require", "dice"), 2, "is no criterion"),
        (("--require", "dise=0.8"), 2, "names no figure"),
        (("--require", "dice=80"), 2, "more than all"),
        (("--require", "hd95>=5"), 2, "wrong way"),
        (("--require", "hd95=5%"), 2, "wrong unit"),
        (("--require", "unedited=50%@90%"), 2, "whole cohort"),
        (("--require", "CTV:dice=0.8"), 2, "only GTVp and GTVn"),
        (("--tolerance", "nan"), 2, "from 0 to 50 mm"),
        (("--report", tmp_path / "r.pdf"), 2, "ends in .html"),
        (("--report", tmp_path / "mine.html", "--overwrite"), 1, "not written by nasoseg"),
    ):
        outcome = nasoseg("evaluate", cohort / "new", cohort / "truth", "--csv", tmp_path / "s.csv", *options)
        assert (outcome.status, outcome.out, outcome.err.count("\n")) == (status, "", 1) and cause in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["mine.html"]


def test_a_report_of_bare_masks_is_replaced_only_when_asked(nasoseg, cohort, tmp_path):
    arguments = ("evaluate", cohort / "old/p3", cohort / "truth/p3/GTVp.nii.gz", "--report", tmp_path / "r.html")
    assert nasoseg(*arguments, "--require", "dice=0.7").status == 0
    assert "exists already" in nasoseg(*arguments).err
    assert nasoseg(*arguments, "--overwrite").status == 0
    assert "No pass criteria were set" in (tmp_path / "r.html").read_text("utf-8")
