"""From saved results to the list and its viewers, before and after a mask is edited."""

import csv
import re
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import nasoseg as api
from nasoseg.case import Structure
from nasoseg.grid import Volume
from nasoseg.outputs.case_folder import edited_files
from nasoseg.outputs.pages.review import CONTOUR
from nasoseg.outputs.result import read_result
from nasoseg.outputs.summary import write_summary
from tests.outputs.pages.test_viewer import screen
from tests.support.browser import browser, page  # noqa: F401
from tests.support.orientations import ORIENTATIONS
from tests.support.reviews import bounds_of

# ruff: noqa: F811 (the fixtures are imported)

SHAPE, SPACING_MM = (48, 40, 20), (2, 2, 3)
LESION, NODE = np.s_[8:18, 24:33, 11:17], np.s_[36:40, 6:10, 2:4]
NAMES = ["a #1 50%", "b;鼻咽 (2)'", "c", "other"]


def image(voxels):
    return nib.Nifti1Image(voxels, np.diag([*SPACING_MM, 1.0])).as_reoriented(ORIENTATIONS[29])


def filled(part):
    voxels = np.zeros(SHAPE, np.uint8)
    voxels[part] = 1
    return voxels


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A patient, and results with a node under each of NAMES."""
    root = tmp_path_factory.mktemp("saved")
    (root / "patient").mkdir()
    voxels = np.random.default_rng(0).normal(100, 5, SHAPE) + 150 * filled(LESION)
    image(voxels.astype(np.int16)).to_filename(root / "patient/T2.nii")
    case = api.read_case(root / "patient")
    found = api.complete(case, np.asarray(image(filled((*LESION[:2], [11, 13, 16]))).dataobj))
    nodes = Structure("GTVn", Volume(np.asarray(image(filled(NODE)).dataobj).T > 0, case.image.grid), 0.384, 0.9)
    replace(found, outline=replace(found.outline, others=(nodes,))).save(root / "out" / NAMES[0])
    for name in NAMES[1:]:
        shutil.copytree(root / "out" / NAMES[0], root / "out" / name)
    write_summary(root / "out", [])
    return root


@pytest.fixture
def out(original, tmp_path, monkeypatch):
    """Moved away from the scans, and with no model to be had."""
    monkeypatch.setattr("nasoseg.outputs.preview.find_tumour", None)
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(original / "out", tmp_path / "moved 100%")


def rows(out):
    with (out / "summary.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def shows(tab, name):
    tab.wait_for_function("name => document.querySelector('h1')?.textContent === name", arg=name)
    tab.wait_for_selector("#caption:has-text('slice')")


def outlined(tab, key="contour"):
    """In RAS+, as the page cuts each slice for drawing."""
    script = """key => Array.from({length: scan.shape[0]}, (_, index) => {
        const part = cut(layers.find(layer => layer.key === key), 0, index);
        return Array.from({length: scan.shape[1]}, (_, y) =>
            Array.from({length: scan.shape[2]}, (_, x) => part ? part.at(x - part.left, y - part.top) : 0));
    })"""
    return np.array(tab.evaluate(script, key)).T[::-1, ::-1]


def in_ras(path):
    return np.asarray(nib.as_closest_canonical(nib.load(path)).dataobj)


def test_the_list_leads_to_each_viewer_and_back_with_its_filter_and_order(page, out):
    page.goto((out / "index.html").as_uri())
    page.fill("nav input", "Flagged")
    page.click("th button:text-is('Case')", click_count=2)
    page.evaluate("document.querySelector('tbody tr').hidden = true")
    page.click("tr:visible td.flags >> nth=0")
    shows(page, NAMES[2])
    assert np.array_equal(outlined(page), in_ras(out / NAMES[2] / "mask.nii.gz")) and outlined(page).any()
    assert np.array_equal(outlined(page, "structure-0"), filled(NODE))
    assert (page.inner_text("#position"), page.get_attribute("#previous", "href")) == ("1 of 3", None)
    for key, name in zip("nnp", (NAMES[1], NAMES[0], NAMES[1]), strict=True):
        page.keyboard.press(key)
        shows(page, name)
    page.click("#back")
    assert (page.locator("td.case").all_inner_texts(), page.input_value("nav input")) == (NAMES[::-1], "Flagged")
    assert page.inner_text("a:focus") == NAMES[1]
    page.keyboard.press("Enter")
    page.click("#next")
    shows(page, NAMES[0])
    page.go_back()
    page.set_viewport_size({"width": 768, "height": 1024})
    assert page.locator("td.case").all_inner_texts() == NAMES[::-1]
    assert page.evaluate("document.documentElement.scrollWidth") == 768


def test_an_edited_mask_shows_in_the_list_the_picture_and_the_viewer_until_it_is_put_back(nasoseg, page, out):
    folder, edit = out / "c", filled(np.s_[30:40, 5:15, 8:13])
    mask, picture, volume_ml = (
        (folder / "mask.nii.gz").read_bytes(),
        Image.open(folder / "preview.png").copy(),
        rows(out)["c"]["volume_ml"],
    )
    drawn = in_ras(folder / "mask.nii.gz")
    # As an editor may save it: in other axes, and cropped.
    nib.as_closest_canonical(image(edit)).slicer[20:, :20, 2:].to_filename(folder / "mask.nii.gz")
    assert nasoseg("preview", out).out.endswith("index.html: 3 flagged, 1 edited\n")
    columns = ("edited", "volume_ml", "GTVp_head_to_foot_mm", "GTVn_volume_ml", "confidence")
    assert [rows(out)["c"][key] for key in columns] == ["GTVp", "6.0", "15.0", "0.384", ""]
    assert edited_files(folder, read_result(folder)) == ["mask.nii.gz"]
    axial = (16, 56, 404, 444)
    before, after = (
        bounds_of(one.crop(axial), CONTOUR.colour)[0] for one in (picture, Image.open(folder / "preview.png"))
    )
    assert before[0] > 194 > after[0] and before[1] < 194 < after[1]
    written = (folder / "viewer.html").stat().st_mtime_ns
    assert nasoseg("preview", out).status == 0 and (folder / "viewer.html").stat().st_mtime_ns == written
    page.goto((out / "index.html").as_uri())
    assert "GTVp 6.0 ml" in page.inner_text("tr.edited")
    page.click("tr.edited .thumbnail")
    shows(page, "c")
    assert "GTVp 6.0 ml, edited" in page.inner_text("header")
    assert np.array_equal(outlined(page), edit) and np.array_equal(outlined(page, "unedited"), drawn)
    (folder / "mask.nii.gz").write_bytes(mask)
    assert nasoseg("preview", out).out.endswith("4 flagged\n")
    assert (rows(out)["c"]["volume_ml"], rows(out)["c"]["edited"]) == (volume_ml, "")
    assert np.array_equal(bounds_of(Image.open(folder / "preview.png").crop(axial), CONTOUR.colour)[0], before)


def test_an_edit_goes_by_voxels_and_a_mask_that_cannot_be_shown_gets_no_picture(nasoseg, out):
    nib.as_closest_canonical(nib.load(path := out / NAMES[0] / "mask.nii.gz")).to_filename(path)
    image(0 * filled(NODE)).to_filename(out / NAMES[1] / "structures/GTVn.nii.gz")
    (out / NAMES[1] / "preview.png").write_text("annotated")
    (out / "c/mask.nii.gz").write_text("damaged")
    nib.Nifti1Image(filled(NODE), np.eye(4) + 900 * np.eye(4, k=3)).to_filename(out / "other/mask.nii.gz")
    assert nasoseg("preview", out).status == 0
    listed = rows(out)
    assert [listed[name]["edited"] for name in NAMES] == ["", "GTVn", "", ""]
    assert [listed[name]["GTVn_volume_ml"] for name in NAMES] == ["0.384", "0.0", "", ""]
    assert listed["c"]["notes"].startswith("c/mask.nii.gz: is truncated") and "does not lie" in listed["other"]["notes"]
    assert (out / NAMES[1] / "preview-edited-1.png").read_text() == "annotated"
    assert not re.findall(r'"(?:c|other)/(?:viewer|preview)', (out / "index.html").read_text("utf-8"))


def test_preview_shows_a_result_or_any_mask_with_no_model(nasoseg, original, out):
    patient, folder = original / "patient", out / "c"
    image(filled(np.s_[:10, :10, :5])).to_filename(folder / "mask.nii.gz")
    image(filled(NODE)).to_filename("node.nii")
    files = {path: path.read_bytes() for path in folder.rglob("*.*")}
    for arguments in [[folder], [folder / "mask.nii.gz"], [patient, "--mask", folder], [folder, "--truth", "node.nii"]]:
        shown = nasoseg("preview", *arguments, "-o", "a.png", "--overwrite")
        assert (shown.out, shown.err) == ("a.png: GTVp 6.0 ml, edited, semi-automatic; GTVn 0.4 ml\n", "")
    assert nasoseg("preview", patient, "--mask", "node.nii").out == "patient-preview.html: 0.4 ml, from node.nii\n"
    image(filled(LESION) + np.uint8(1)).to_filename("T2.nii")
    for arguments, said in [
        (["T2.nii", "--mask", folder], "was not drawn on"),
        ([folder, "--model", "demo"], "is a saved result"),
        ([patient, "--mask", "node.nii", "--hint", "node.nii"], "--mask"),
        ([folder, "-o", folder / "viewer.html", "--overwrite"], "also an input"),
    ]:
        refused = nasoseg("preview", *arguments)
        assert refused.status and said in refused.err, refused.err
    assert files == {path: path.read_bytes() for path in folder.rglob("*.*")}
    (folder / "viewer.html").unlink()
    assert "6.0 ml, edited" in nasoseg("preview", folder).out
    assert nasoseg("preview", out).status == 0 and rows(out)["c"]["volume_ml"] == "6.0"


@pytest.mark.parametrize(("axis", "plane"), [(0, "Sagittal"), (1, "Coronal"), (2, "Axial")])
def test_the_slice_that_complete_names_holds_the_lesion_in_the_viewer(page, original, tmp_path, axis, plane):
    part = list(LESION)
    part[axis] = [LESION[axis].start, LESION[axis].start + 2, LESION[axis].stop - 1]
    found = api.complete(api.read_case(original / "patient"), np.asarray(image(filled(tuple(part))).dataobj))
    found.save(tmp_path)
    number = int(re.search(r"slice (\d+) of", found.flags[0].message)[1])
    page.goto((tmp_path / "viewer.html").as_uri())
    shows(page, "patient")
    page.get_by_label(plane).check()
    page.fill("[name=slice]", str(number - 1))
    assert page.inner_text("#caption") == f"{plane}, T2, slice {number} of {SHAPE[axis]}"
    picture = screen(page)
    assert min(picture.getpixel(tuple(bounds_of(picture, CONTOUR.colour, 20)[0].astype(int)))) > 200
