"""Marking a tumour in the viewer, from `nasoseg preview` to the command on the clipboard."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from nasoseg.outputs.pages import viewer
from nasoseg.outputs.pages.review import HINT
from tests.outputs.pages.test_viewer import middle, px_per_mm, screen, slice_number
from tests.support.browser import browser, page  # noqa: F401
from tests.support.orientations import ORIENTATIONS
from tests.support.reviews import bounds_of

# In RAS+. Each side differs from the others, and no lesion is symmetric about the middle.
SHAPE, SPACING_MM = np.array([61, 48, 12]), np.array([1.0, 1.5, 4])
TUMOUR, NODE = np.s_[9:22, 27:44, 6:10], np.s_[40:61, 0:7, 1:3]
# Across, then down: the axis of RAS+ on the screen, where each runs backwards.
SCREEN_AXES = {"Axial": [0, 1], "Coronal": [0, 2], "Sagittal": [1, 2]}


def scan(path, orientation=ORIENTATIONS[0], part=np.s_[:]):
    """Returns the boxes of the tumour and the node in the file, in the notation of --hint."""
    voxels = np.ones(SHAPE, np.int16)
    voxels[TUMOUR], voxels[NODE] = 3, 2
    nib.Nifti1Image(voxels[part], np.diag([*SPACING_MM, 1])).as_reoriented(orientation).to_filename(path)
    boxes = ndimage.find_objects(np.asarray(nib.load(path).dataobj))[:0:-1]
    return [box and ",".join(f"{side.start}:{side.stop}" for side in box) for box in boxes]


@pytest.fixture
def preview(nasoseg, page, tmp_path, monkeypatch):  # noqa: F811
    def open_viewer(*arguments):
        outcome = nasoseg("preview", "-o", "page.html", *arguments)
        assert outcome.status == 0, outcome.err
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector("#caption:has-text('slice')")
        return page

    monkeypatch.chdir(tmp_path)
    return open_viewer


def go_to(tab, box, plane, which):
    """A slice of `box`, such as its last (-1). The viewer counts from the feet, the back and the left."""
    (axis,) = {0, 1, 2} - set(SCREEN_AXES[plane])
    index = range(SHAPE[axis])[box[axis]][which]
    tab.fill("[name=slice]", str(index))


def drag(tab, *corners_px, **options):
    tab.mouse.move(*corners_px[0])
    tab.mouse.down(**options)
    tab.mouse.move(*corners_px[1])
    tab.mouse.up(**options)


def drag_round(tab, box, plane="Axial"):
    """From just inside one corner to just inside the other."""
    corners = np.array([[side.start + 0.1, side.stop - 0.1] for side in box]).T
    corners_mm = ((corners - SHAPE / 2) * SPACING_MM)[:, SCREEN_AXES[plane]]
    drag(tab, *(middle(tab, "canvas") - px_per_mm(tab) * corners_mm))


def mark(tab, box, plane="Axial"):
    tab.get_by_label(plane).check()
    go_to(tab, box, plane, 0)
    drag_round(tab, box, plane)
    tab.click("text=First slice")
    assert tab.is_disabled("#copy")
    go_to(tab, box, plane, -1)
    tab.click("text=Last slice")
    assert tab.inner_text("[data-end] >> nth=1") == f"Last slice: {slice_number(tab)}"


def hints(tab):
    words = shlex.split(tab.text_content("#command"))
    return [words[number + 1] for number, word in enumerate(words) if word == "--hint"]


@pytest.mark.parametrize(
    ("orientation", "plane", "most_voxels"), [(1, "Axial", 4000), (28, "Sagittal", 10**6), (34, "Coronal", 9000)]
)
def test_the_hint_is_the_lesions_box_in_the_files_own_indices(preview, monkeypatch, orientation, plane, most_voxels):
    monkeypatch.setattr(viewer, "_MOST_VOXELS", most_voxels)
    tumour, _ = scan("T2.nii", ORIENTATIONS[orientation])
    mark(tab := preview("T2.nii"), TUMOUR, plane)
    assert tab.inner_text("#command") == f"nasoseg segment T2.nii --hint {tumour} -o out"
    # The box lies on the bright lesion, however the image was shrunk.
    go_to(tab, TUMOUR, plane, 2)
    picture = screen(tab)
    centre, size = bounds_of(picture, HINT.colour, 60)
    around = picture.crop((*(centre - size / 2 + 4), *(centre + size / 2 - 4)))
    assert np.asarray(around).mean() > 200


def test_boxes_are_redone_added_and_removed_and_show_in_every_plane(preview):
    tumour, node = scan("T2.nii", ORIENTATIONS[21])
    mark(tab := preview("T2.nii"), np.s_[5:30, 20:40, 6:10])
    drag_round(tab, TUMOUR)
    assert hints(tab) == [tumour]
    for plane, size_mm in {"Coronal": (13, 16), "Sagittal": (25.5, 16)}.items():
        tab.get_by_label(plane).check()
        assert bounds_of(screen(tab), HINT.colour, 60)[1] / px_per_mm(tab) == pytest.approx(size_mm, abs=0.3)
        assert tab.is_disabled("text=First slice")
    tab.click("#add")
    mark(tab, np.s_[40:63, 0:7, 1:3])  # past the scan's edge
    drag(tab, middle(tab, "canvas"), middle(tab, "canvas") + 40, button="right")
    assert hints(tab) == [tumour, node]
    tab.get_by_label("Remove box 1").click()
    assert hints(tab) == [node]
    # Far from its marked ends, the box starts afresh.
    tab.fill("[name=slice]", "9")
    drag_round(tab, TUMOUR)
    assert not hints(tab)


def test_a_given_hint_is_shown_and_stays_in_the_command_beside_a_new_box(preview):
    tumour, node = scan("T2.nii", ORIENTATIONS[13])
    tab = preview("T2.nii", "--model", "guide", "--hint", tumour)
    assert "semi-automatic" in tab.inner_text("header") and "Grown box" not in tab.inner_text("aside")
    assert bounds_of(screen(tab), HINT.colour, 90)[1] / px_per_mm(tab) == pytest.approx((13, 25.5), abs=0.3)
    tab.get_by_label("Hint").uncheck()
    assert not bounds_of(screen(tab), HINT.colour, 90)
    tab.click("text=Change the hints")
    tab.click("#add")
    mark(tab, NODE)
    assert tab.inner_text("#command") == f"nasoseg segment T2.nii --model guide --hint {tumour} --hint {node} -o out"


def test_a_single_slice_opens_in_its_plane_and_needs_only_the_drag(preview):
    tumour, _ = scan("T2.nii", ORIENTATIONS[10], np.s_[:, 30:31])
    tab = preview("T2.nii")
    assert tab.inner_text("#caption").startswith("Coronal") and slice_number(tab) == 1
    drag_round(tab, TUMOUR, "Coronal")
    assert hints(tab) == [tumour]


def test_a_models_contour_can_be_overruled_with_the_same_options(preview):
    tumour, _ = scan("a.nii", ORIENTATIONS[40])
    options = ["--t1", "none", "--t2", "a.nii", "--reference", "t2", "--model", "demo"]
    tab = preview(*options)
    drag_round(tab, NODE)
    tab.click("text=Missed a tumour?")
    mark(tab, TUMOUR)
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.click("#copy")
    tab.wait_for_selector("#copy:text-is('Copied')")
    copied = tab.evaluate("navigator.clipboard.readText()")
    assert copied.split() == ["nasoseg", "segment", *options, "--hint", tumour, "-o", "out"]


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
@pytest.mark.parametrize("name", ["-a 'b' \"$(touch x)\" `y` <!--<script> 鼻咽!", "a\nb", os.fsdecode(b"\xb1\xc7")])
def test_the_shell_gets_back_any_folders_name(nasoseg, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir()
    scan(Path(name, "T2.nii"))
    outcome = nasoseg("preview", "-o", "a.html", "--", name)
    assert (outcome.status, "Open a.html in a browser" in outcome.err) == (0, True)
    data = Path("a.html").read_text("utf-8").split('id="scan">')[1].split("</script>")[0]
    script = 'nasoseg() { printf %s "$2"; }; ' + json.loads(data)["command"]
    word = os.fsdecode(subprocess.check_output(["bash", "-c", script.encode()]))
    assert Path(word) == Path(name) and not word.startswith("-")
