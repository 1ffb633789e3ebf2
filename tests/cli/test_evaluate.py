import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from nasoseg.evaluation.metrics import METRICS
from nasoseg.geometry.orientation import reorient
from nasoseg.grid import Volume
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.rois import Algorithm
from nasoseg.io.nifti import Mark
from nasoseg.outputs.structure_set import NamedMask, write_structures
from sample_data.generator.dicom import mr_header, write_series
from tests.support.cohorts import GRID, lesion, nifti_case, noise, oblique_grid, public_grid, public_patient, save

# It holds 48 of the lesion's 58 voxels.
SMALLER = lesion() & (np.arange(GRID.shape[2]) < 7)
DICE = 2 * 48 / (48 + 58)
EMPTY = np.zeros(GRID.shape, bool)


def segmented(folder, voxels=SMALLER, status="ok", grid=GRID):
    save(folder / "mask.nii.gz", voxels, grid, mark=Mark.AUTOMATIC)
    (folder / "result.json").write_text(json.dumps({"status": status}))
    return folder


@pytest.fixture
def evaluate(nasoseg, tmp_path):
    """The outcome, and the CSV file's rows by case."""

    def run(predicted, truth, *options, status=0):
        path = tmp_path / "scores.csv"
        outcome = nasoseg("evaluate", tmp_path / predicted, tmp_path / truth, "--csv", path, "--overwrite", *options)
        assert outcome.status == status, outcome.err
        rows = csv.DictReader(path.read_text("utf-8-sig").splitlines()) if path.exists() else ()
        return outcome, {row["case"]: row for row in rows}

    return run


def dices(rows):
    return {name: float(row["dice"]) for name, row in rows.items() if row["dice"] and row["status"] != "summary"}


def test_an_output_folder_is_scored_against_a_cohort(tmp_path, evaluate):
    for name, voxels in (("patient_with_name_01", SMALLER), ("=1+1", lesion())):
        nifti_case(tmp_path / "truth" / name)
        segmented(tmp_path / "out" / name, voxels)
    probability = (0.5 * SMALLER + noise(0) / 1000).astype(np.float32)
    save(tmp_path / "out/patient_with_name_01/probability.nii.gz", probability)
    outcome, rows = evaluate("out", "truth")
    first, second = rows["patient_with_name_01"], rows["'=1+1"]
    assert (first["auc_of"], second["auc_of"], outcome.err) == ("probability", "mask", "")
    assert float(first["auc"]) == pytest.approx(roc_auc_score(lesion().ravel(), probability.ravel()), abs=1e-6)
    assert float(first["hausdorff_mm"]) == pytest.approx(5 * 1.5, abs=1e-4)
    assert float(rows["mean"]["dice"]) == pytest.approx((1 + DICE) / 2)
    assert f"{DICE:.3f}" in outcome.out and "probability in 1 case," in outcome.out
    assert max(map(len, outcome.out.splitlines())) <= 80


def test_absent_failed_and_damaged_predictions_count_as_misses(tmp_path, evaluate):
    for name in ("p1", "p2", "p3", "p4"):
        nifti_case(tmp_path / "truth" / name)
        segmented(tmp_path / "out" / name, lesion(), "failed" if name == "p2" else "ok")
    nifti_case(tmp_path / "truth/p5", EMPTY)
    (tmp_path / "out/p3/mask.nii.gz").write_text("cut")
    (tmp_path / "out/p4").rename(tmp_path / "out/p9")
    outcome, rows = evaluate("out", "truth", status=1)
    assert dices(rows) == {"p1": 1, "p2": 0, "p3": 0, "p4": 0, "p5": 0}
    assert float(rows["mean"]["dice"]) == 0.2 and float(rows["median"]["hd95_mm"]) > 60
    assert "No usable prediction in 4 cases" in outcome.out and "with a true tumour: 0.250" in outcome.out
    assert all(
        cause in outcome.err for cause in ("failed", "is truncated", "p4: has no prediction", "no such case: p9")
    )


def test_a_case_with_no_usable_truth_is_named_and_fails_the_run(tmp_path, evaluate):
    for name in ("p1", "p2"):
        label = nifti_case(tmp_path / "truth" / name)
        segmented(tmp_path / "out" / name)
    label.write_text("cut")
    outcome, rows = evaluate("out", "truth", status=1)
    assert rows["p2"]["status"] == "no truth" and "No usable truth in 1 case" in outcome.out


@pytest.mark.parametrize("predicted", ["out/p1", "out/p1/mask.nii.gz"])
@pytest.mark.parametrize("truth", ["truth", "truth/p1", "truth/p1/label.nii.gz"])
def test_one_case_is_scored_alone(tmp_path, evaluate, predicted, truth):
    nifti_case(tmp_path / "truth/p1")
    nifti_case(tmp_path / "truth/p2")
    segmented(tmp_path / "out/p1")
    assert dices(evaluate(predicted, truth)[1]) == pytest.approx({"p1": DICE})


def test_an_output_folder_of_one_case_does_not_hide_the_others(tmp_path, evaluate):
    nifti_case(tmp_path / "truth/p1")
    nifti_case(tmp_path / "truth/p2")
    segmented(tmp_path / "out/p1")
    assert dices(evaluate("out", "truth", status=1)[1]) == pytest.approx({"p1": DICE, "p2": 0})


def test_folders_of_masks_are_paired_by_name(tmp_path, evaluate):
    turned = reorient(Volume(SMALLER, GRID), np.eye(3))
    save(tmp_path / "truth/Case_1_12_mask.nii.gz", lesion())
    save(tmp_path / "truth/Case_11_2_mask.nii.gz", lesion())
    save(tmp_path / "out/case-1-12_pred.nii", turned.voxels, turned.grid)
    save(tmp_path / "out/case-11-2_pred.nii", lesion())
    assert dices(evaluate("out", "truth")[1]) == pytest.approx({"Case_1_12_mask": DICE, "Case_11_2_mask": 1})


def test_label_picks_the_tumour_in_predictions_too_unless_they_are_binary(tmp_path, evaluate):
    node = np.flip(lesion())
    for name in ("p1", "p2"):
        save(tmp_path / f"truth/{name}.nii", node + lesion() * np.uint8(2))
        save(tmp_path / f"binary/{name}.nii", SMALLER)
    save(tmp_path / "classes/p1.nii", node + SMALLER * np.uint8(2))
    save(tmp_path / "classes/p2.nii", lesion())
    assert "--label" in evaluate("binary", "truth", status=1)[0].err
    assert dices(evaluate("binary", "truth", "--label", 2)[1]) == pytest.approx({"p1": DICE, "p2": DICE})
    assert dices(evaluate("classes", "truth", "--label", 2)[1]) == pytest.approx({"p1": DICE, "p2": 0})


def test_what_a_cropped_prediction_cuts_off_still_counts(tmp_path, evaluate):
    cropped = Volume(SMALLER, GRID).cropped(np.s_[1:3, 4:10, 3:7])
    save(tmp_path / "a.nii", cropped.voxels, cropped.grid)
    save(tmp_path / "b.nii", lesion())
    assert dices(evaluate("a.nii", "b.nii")[1]) == pytest.approx({"b": DICE})


def test_masks_of_different_scans_are_not_compared(tmp_path, evaluate):
    save(tmp_path / "a.nii", lesion(), replace(GRID, frame="1.2"))
    save(tmp_path / "b.nii", lesion(), replace(GRID, frame="1.3"))
    save(tmp_path / "c.nii", lesion(), GRID.cropped(np.s_[50:56, 0:20, 0:24]))
    assert "another frame of reference" in evaluate("a.nii", "b.nii", status=1)[0].err
    assert "does not overlap" in evaluate("a.nii", "c.nii", status=1)[0].err


@pytest.mark.parametrize("file_format", ["rtstruct", "seg"])
def test_a_reviewed_structure_set_is_truth_and_our_own_is_not(tmp_path, evaluate, file_format):
    grid = oblique_grid(frame="1.2.3")
    write_series(tmp_path / "p1/MR", Volume(noise(0), grid), mr_header("1", "1.2.3", "T2", fat_suppressed=False))
    (stack,) = discover(tmp_path / "p1").stacks
    for name, algorithm in (("p1/rs.dcm", Algorithm.MANUAL), ("p1/ours.dcm", Algorithm.AUTOMATIC)):
        drawn = [NamedMask("GTVp", Volume(lesion(), stack.grid))]
        write_structures(tmp_path / name, drawn, stack, file_format=file_format, algorithm=algorithm)
    segmented(tmp_path / "out/p1", grid=grid)
    for truth in ("p1", "p1/rs.dcm"):
        assert dices(evaluate("out", truth)[1]) == pytest.approx({"p1": DICE})
    assert "unreviewed" in evaluate("out", "p1/ours.dcm", status=1)[0].err
    (tmp_path / "apart").mkdir()
    shutil.copy(tmp_path / "p1/rs.dcm", tmp_path / "apart")
    assert "--series" in evaluate("out", "apart/rs.dcm", status=1)[0].err
    assert dices(evaluate("out", "apart/rs.dcm", "--series", tmp_path / "p1/MR")[1]) == pytest.approx({"apart": DICE})


def test_the_public_truth_is_the_mask_of_the_series_that_was_segmented(tmp_path, evaluate):
    public_patient(tmp_path / "set/001")
    public_patient(tmp_path / "set/002", lambda mask: mask[:, :, :-1])
    segmented(tmp_path / "out/001", lesion(public_grid("T2")), grid=public_grid("T2"))
    rows = evaluate("out", "set")[1]
    assert dices(rows) == {"001": 1} and rows["002"]["status"] == "left out"


def test_two_outputs_can_be_compared_with_a_warning(tmp_path, evaluate):
    segmented(tmp_path / "a/p1")
    segmented(tmp_path / "b/p1", lesion())
    (tmp_path / "b/p1/earlier-1-rtstruct.dcm").write_bytes(bytes(128) + b"DICM")
    outcome, rows = evaluate("a", "b")
    assert dices(rows) == pytest.approx({"p1": DICE}) and "do not measure accuracy" in outcome.err


def test_bad_arguments_get_one_sentence_and_no_file_is_lost(tmp_path, nasoseg):
    for name in ("out/p1", "out/p2", "other/p8", "other/p9"):
        segmented(tmp_path / name)
    (tmp_path / "empty").mkdir()
    (tmp_path / "mine.csv").write_text("mine")
    for arguments, cause in (
        (("gone", "out"), "does not exist"),
        (("empty", "out"), "holds no NIfTI mask"),
        (("out", "empty"), "holds no NIfTI mask"),
        (("out", "other"), "name them alike"),
        (("out", "out/p1/result.json"), "DICOM"),
        (("out", "out", "--csv", "mine.csv", "--overwrite"), "not written by nasoseg"),
        (("out", "mine.csv", "--csv", "mine.csv", "--overwrite"), "also an input"),
    ):
        outcome = nasoseg("evaluate", *(word if word.startswith("-") else tmp_path / word for word in arguments))
        assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1) and cause in outcome.err
    assert (tmp_path / "mine.csv").read_text() == "mine"
    assert nasoseg("evaluate", tmp_path / "out", tmp_path / "out", "--label", 0).status == 2


def test_a_case_that_failed_for_its_damaged_scan_stays_in_the_mean(tmp_path, evaluate):
    for name in ("p1", "p2"):
        nifti_case(tmp_path / "truth" / name)
    (tmp_path / "truth/p2/T2.nii.gz").write_text("cut")
    segmented(tmp_path / "out/p1")
    (segmented(tmp_path / "out/p2", status="failed") / "mask.nii.gz").unlink()
    outcome, rows = evaluate("out", "truth", status=1)
    assert float(rows["mean"]["dice"]) == pytest.approx(DICE / 2, abs=1e-6) and float(rows["p2"]["hd95_mm"]) > 60
    assert rows["p2"]["status"] == "no prediction" and "T2.nii.gz: is truncated" in outcome.err


def test_each_case_says_which_label_was_its_truth(tmp_path, evaluate):
    for name in ("p1", "p2"):
        nifti_case(tmp_path / "truth" / name, SMALLER, "GTVp.nii")
        segmented(tmp_path / "out" / name)
    nifti_case(tmp_path / "truth/p1", lesion() & ~SMALLER, "GTVn.nii")
    assert evaluate("out", "truth")[1]["p1"]["label"] == "GTVp.nii; not used: GTVn.nii"
    outcome, rows = evaluate("out", "truth", "--roi", "GTVp", "--roi", "GTVn")
    assert dices(rows) == pytest.approx({"p1": DICE, "p2": 1})
    assert "GTVp.nii + GTVn.nii" in outcome.out and "GTVp.nii; has no GTVn" in outcome.out
    assert "called GTVx" in evaluate("out", "truth", "--roi", "GTVp", "--roi", "GTVx", status=1)[0].err


def nodes(*columns):
    """A node of eight voxels at each column, clear of the lesion."""
    voxels = EMPTY.copy()
    for column in columns:
        voxels[4:6, 14:16, column : column + 2] = True
    return voxels


# The truth and the prediction. p3 has no node, and nobody drew p4's.
NODES = {
    "p1": (nodes(0, 4, 8), nodes(0, 5, 20)),
    "p2": (nodes(0), nodes(0)),
    "p3": (EMPTY, nodes(12)),
    "p4": (None, nodes(0)),
}


def test_nodes_are_scored_unasked_but_only_where_they_were_drawn(tmp_path, evaluate):
    for name, (true, _) in NODES.items():
        nifti_case(tmp_path / "truth" / name, name="GTVp.nii.gz")
        if true is not None:
            save(tmp_path / "truth" / name / "GTVn.nii.gz", true)
        segmented(tmp_path / "out" / name)
    before = evaluate("out", "truth")[1]
    for name, (_, drawn) in NODES.items():
        save(tmp_path / "out" / name / "structures/GTVp.nii.gz", SMALLER, mark=Mark.AUTOMATIC)
        save(tmp_path / "out" / name / "structures/GTVn.nii.gz", drawn, mark=Mark.AUTOMATIC)
    outcome, rows = evaluate("out", "truth")
    counts = {name: [rows[name][f"GTVn_nodes_{kind}"] for kind in ("found", "missed", "invented")] for name in NODES}
    assert counts == {"p1": ["2", "1", "1"], "p2": ["1", "0", "0"], "p3": ["0", "0", "1"], "p4": ["", "", ""]}
    assert float(rows["mean"]["GTVn_aggregated_dice"]) == pytest.approx(2 * (12 + 8) / (32 + 40), abs=1e-6)
    assert "Not scored in 1 case whose truth has no GTVn" in outcome.out
    assert list(rows) == list(before) and dices(rows) == dices(before)
    assert list(rows["p1"])[:21] == ["case", "status", *METRICS, "auc_of", "note", "label"]
    assert float(evaluate("out", "truth", "--roi", "GTVp", "--roi", "GTVn")[1]["p2"]["dice"]) == pytest.approx(
        112 / 122
    )
    assert dices(evaluate("out", "truth", "--roi", "GTVn", status=1)[1])["p2"] == 1
    assert evaluate("out", "out")[1]["p1"]["GTVn_dice"] == "1.0"


def test_structures_are_named_by_value_on_both_sides(tmp_path, evaluate):
    for name in ("p1", "p2"):
        save(tmp_path / f"truth/{name}.nii", lesion() + NODES[name][0] * np.uint8(2))
        save(tmp_path / f"maps/{name}.nii", SMALLER + NODES[name][1] * np.uint8(2))
        save(tmp_path / f"files/{name}/GTVp.nii", SMALLER)
        save(tmp_path / f"files/{name}/GTVn.nii", NODES[name][1])
        save(tmp_path / f"binary/{name}.nii", SMALLER)
    named = ("--structure", "GTVp=1", "--structure", "GTVn=2")
    for predicted, expected in (("maps", 0.5), ("files", 0.5), ("binary", 0)):
        rows = evaluate(predicted, "truth", *named)[1]
        assert (float(rows["p1"]["dice"]), float(rows["p1"]["GTVn_dice"])) == pytest.approx((DICE, expected))
    assert "value 3" in evaluate("maps", "truth", *named[:3], "GTVn=3", status=1)[0].err


def test_folders_of_structure_sets_are_paired_by_their_series(tmp_path, evaluate):
    for number, name in enumerate(("p1", "p2")):
        grid = oblique_grid(frame=f"1.2.{number + 1}")
        header = mr_header(name, grid.frame, "T2", fat_suppressed=False)
        write_series(tmp_path / "images" / name, Volume(noise(number), grid), header)
        (stack,) = discover(tmp_path / "images" / name).stacks
        true, drawn = NODES[name]
        for path, algorithm, masks in (
            (f"truth/{name}.dcm", Algorithm.MANUAL, {"GTVp": lesion(), "GTVn1": true & nodes(0), "GTVn2": true}),
            (f"out/RS{2 - number}.dcm", Algorithm.AUTOMATIC, {"GTVp^auto": SMALLER, "GTVn^auto": drawn}),
        ):
            structures = [NamedMask(roi, Volume(voxels, stack.grid)) for roi, voxels in masks.items()]
            write_structures(tmp_path / path, structures, stack, algorithm=algorithm)
    assert "--series" in evaluate("out", "truth", status=1)[0].err
    rows = evaluate("out", "truth", "--series", tmp_path / "images")[1]
    assert dices(rows) == pytest.approx({"p1": DICE, "p2": DICE})
    assert [rows[name]["GTVn_dice"] for name in ("p1", "p2")] == ["0.5", "1.0"]
    assert dices(evaluate("out", "out", "--series", tmp_path / "images", "--accepted")[1]) == {"RS1": 1, "RS2": 1}
