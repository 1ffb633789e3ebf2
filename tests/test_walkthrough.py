"""The loop of docs/walkthrough.md on generated DICOM patients, by documented commands alone."""

import csv
import json

import nibabel as nib
import numpy as np
import pydicom

from sample_data.generator.cases import write_dicom_case
from sample_data.generator.phantom import SHAPE
from sample_data.generator.varied import make_varied_phantom

# It starts from the demonstration model, so a few small steps give a model that draws.
BRIEF_RECIPE = """
extends = "dcnet"
[localiser.training]
steps = 2
learning_rate = 0.0001
[refiners.dcnet.training]
steps = 2
learning_rate = 0.0001
"""


def rows_of(path):
    with open(path, encoding="utf-8-sig") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def test_from_an_archive_to_contours_to_a_model_of_their_corrections(nasoseg, tmp_path, monkeypatch):
    def run(command):
        outcome = nasoseg(*command.split())
        assert outcome.status == 0, outcome.err
        return outcome.out + outcome.err

    monkeypatch.chdir(tmp_path)
    (tmp_path / "brief.toml").write_text(BRIEF_RECIPE)
    for number, place in enumerate(("archive/a", "archive/b", "patients/c", "patients/d")):
        phantom = make_varied_phantom((4, number), shape=SHAPE, lesion=True)
        write_dicom_case(folder := tmp_path / place, phantom, f"{number:03}")
        primary, nodes = (nib.load(folder / name) for name in ("label.nii.gz", "GTVn.nii.gz"))
        nib.save(nib.Nifti1Image((primary.get_fdata() + 2 * nodes.get_fdata()), primary.affine), "drawn.nii.gz")
        for path in folder.glob("*.nii.gz"):
            path.unlink()
        if place.startswith("archive"):
            names = "--label 1 --name GTVp_7000" + " --label 2 --name GTVnd_L" * bool(phantom.nodes.voxels.any())
            run(f"export drawn.nii.gz --series {place} --series-number 7 -o {place}/RS.dcm {names} --algorithm manual")

    run("train archive -o model --recipe brief.toml")
    run("segment patients -o out --model model --jobs 1")
    rois = {roi.ROIName for roi in pydicom.dcmread("out/c/rtstruct.dcm").StructureSetROISequence}
    assert {"GTVp^auto", "GTVn^auto"} <= rois

    image = nib.load("out/c/mask.nii.gz")
    corrected = np.asarray(image.dataobj).copy()
    corrected[..., corrected.sum((0, 1)).argmax()] = 0
    kept_share = corrected.sum() / image.get_fdata().sum()
    nib.save(nib.Nifti1Image(corrected, None, image.header), "out/c/mask.nii.gz")
    run("preview out")
    assert {row["case"]: row["edited"] for row in rows_of("out/summary.csv")} == {"c": "GTVp", "d": ""}

    run("evaluate out out --accepted --report report.html --csv scores.csv --require unedited=50%")
    scores = {row["case"]: row for row in rows_of("scores.csv")}
    assert float(scores["d"]["dice"]) == 1
    assert abs(float(scores["c"]["dice"]) - 2 * kept_share / (1 + kept_share)) < 1e-3
    assert (tmp_path / "report.html").stat().st_size > 10_000

    run("train archive out -o model2 --from model")
    manifest = json.loads((tmp_path / "model2/model.json").read_text())
    assert manifest["structures"] == ["GTVp", "GTVn"] and "(3 scans" in manifest["training_data"]
