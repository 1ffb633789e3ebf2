import os
import re
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image, ImageDraw

from nasoseg.grid import Volume
from nasoseg.inference.model import load_model
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.rois import Algorithm
from nasoseg.io.nifti import Mark, read_nifti, write_nifti
from nasoseg.outputs.pages.review import HINT, TRUTH
from tests.support.reviews import AWKWARD_NAMES, bounds_of
from tests.support.structure_files import write
from tests.support.training import write_phantom


@pytest.fixture
def patient(sample_data):
    return sample_data / "nifti/phantom003"


def test_the_default_is_a_viewer_here_that_is_replaced_only_on_request(nasoseg, patient, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (page := tmp_path / "phantom003-preview.html").write_text("mine")
    refused = nasoseg("preview", patient, "--overwrite")
    assert (refused.status, page.read_text(), "never replaced" in refused.err) == (1, "mine", True)
    page.unlink()
    assert nasoseg("preview", patient).status == 0
    assert "--overwrite" in nasoseg("preview", patient).err
    done = nasoseg("preview", patient, "--overwrite", "--t1", "none")
    assert (done.status, done.err, done.out.startswith("phantom003-preview.html: ")) == (0, "", True)
    text = page.read_text("utf-8")
    assert [part in text for part in ("DEMONSTRATION", ">T2<", ">T1<", "Truth")] == [True, True, False, False]
    assert list(tmp_path.iterdir()) == [page]


def test_a_real_scan_is_shown_bare_unless_there_is_a_model(nasoseg, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_phantom(tmp_path / "007", 1, mark=None, shape=(8, 64, 56))
    scans = shutil.make_archive("007", "zip", "007")
    for name in ("a.html", "a.png"):
        bare = nasoseg("preview", scans, "-o", name, "--truth", "007/label.nii.gz")
        assert (bare.status, bare.out, "drag a box" in bare.err) == (0, f"{name}: not outlined yet\n", True)
        assert nasoseg("preview", scans, "-o", name, "--overwrite").status == 0
    assert "Contour" not in (tmp_path / "a.html").read_text("utf-8")
    assert "--model" in nasoseg("preview", scans, "--refiner", "codl").err
    Path(os.environ["NASOSEG_HOME"], "default-model").write_bytes(os.fsencode(load_model("demo").folder))
    assert nasoseg("preview", scans).status == 0
    assert 'name="contour"' in (tmp_path / "007-preview.html").read_text("utf-8")
    assert "not outlined yet" in nasoseg("preview", scans, "--model", "guide", "--overwrite").out
    assert "semi-automatic" in nasoseg("preview", scans, "--hint", "007/label.nii.gz", "-o", "hinted.png").out
    assert bounds_of(Image.open("hinted.png").crop((0, 0, 1200, 600)), HINT.colour)


def test_the_truth_looks_the_same_from_nifti_and_from_an_rtstruct(nasoseg, sample_data, tmp_path):
    patient = sample_data / "dicom/phantom001"
    label = read_nifti(patient / "label.nii.gz")
    stack = next(stack for stack in discover(patient).stacks if stack.acquisition.has_contrast_agent)
    write(tmp_path / "rs.dcm", stack, Volume(label.voxels > 0, label.grid), "Mine", algorithm=Algorithm.MANUAL)
    assert nasoseg("preview", patient, "-o", tmp_path / "a.PNG", "--truth", patient / "label.nii.gz").status == 0
    assert (
        nasoseg("preview", patient, "-o", tmp_path / "b.png", "--truth", tmp_path / "rs.dcm", "--roi", "mine").status
        == 0
    )
    first, second = Image.open(tmp_path / "a.PNG"), Image.open(tmp_path / "b.png")
    assert bounds_of(first.crop((0, 0, first.width, 600)), TRUTH.colour)
    assert np.array_equal(first, second)


def test_no_output_holds_a_name_or_a_birth_date_from_the_headers(nasoseg, sample_data, tmp_path, monkeypatch):
    patient = shutil.copytree(sample_data / "dicom/phantom001", tmp_path / "=1+1 鼻咽")
    for path in patient.glob("SE*/*"):
        dataset = pydicom.dcmread(path)
        dataset.SpecificCharacterSet, dataset.PatientName, dataset.PatientBirthDate = (
            "ISO_IR 192",
            "Qzx^Wvk",
            "19570319",
        )
        dataset.SeriesDescription += f" Qzx {AWKWARD_NAMES[0]}"
        dataset.save_as(path)
    texts = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda _, __, text, *___: texts.append(text))
    output = tmp_path / "out"
    for arguments in [("segment", "-o", output), *(("preview", "-o", output / name) for name in ("a.html", "a.png"))]:
        outcome = nasoseg(*arguments, patient)
        assert outcome.status == 0
        texts += [outcome.out, outcome.err]
    assert "nothing found" in texts or any(" ml, confidence" in text for text in texts)
    # The viewer's packed pixels could spell any three letters by chance.
    pages = [(output / name).read_text("utf-8") for name in ("summary.csv", "index.html", "a.html")]
    assert all(patient.name in page for page in pages)
    texts += [re.sub(r"[\w+/=]{80,}", "", page) for page in pages]
    assert not re.findall(r"Qzx|Wvk|1957.?03.?19|alert", " ".join(texts))


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ([], 2, "folder"),
        (["{patient}", "-o", "a.pdf"], 2, ".png"),
        (["{patient}", "--roi", "GTV"], 2, "--truth"),
        (["{patient}/.."], 2, "3 cases"),
        (["nowhere"], 1, "nowhere"),
        (["{patient}", "--truth", "absent.nii"], 1, "absent.nii: is not a file"),
        (["{patient}", "--truth", "own.nii.gz"], 1, "unreviewed"),
        (["{patient}", "--truth", "text.dcm"], 1, "text.dcm"),
        (["{patient}", "-o", "text.dcm/a.png"], 1, "cannot be written"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(nasoseg, patient, tmp_path, monkeypatch, arguments, status, said):
    monkeypatch.chdir(tmp_path)
    write_nifti(tmp_path / "own.nii.gz", read_nifti(patient / "label.nii.gz"), mark=Mark.AUTOMATIC)
    (tmp_path / "text.dcm").write_text("not DICOM")
    outcome = nasoseg("preview", *(argument.format(patient=patient) for argument in arguments))
    assert (outcome.status, said in outcome.err) == (status, True), outcome.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["own.nii.gz", "text.dcm"]
