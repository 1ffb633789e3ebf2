import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from nasoseg import DISCLAIMER
from nasoseg.geometry.orientation import rigid
from nasoseg.grid import Grid, Volume
from nasoseg.outputs.pages import viewer
from nasoseg.outputs.pages.review import CONTOUR, DROPPED, FOUND_BOX, GROWN_BOX, TRUTH, Note, Review, structure_layers
from tests.support.browser import browser, fingers, page  # noqa: F401
from tests.support.dicom_series import make_grid, noise
from tests.support.orientations import ORIENTATIONS
from tests.support.reviews import AWKWARD_NAMES, LESION_SIDE_MM, NODE_MM, bounds_of, lesion_on_the_left


@pytest.fixture
def show(page, tmp_path):  # noqa: F811
    def open_viewer(review=None):
        viewer.write_viewer(tmp_path / "viewer.html", review or lesion_on_the_left(tmp_path), ["nasoseg"])
        page.goto((tmp_path / "viewer.html").as_uri())
        page.wait_for_selector("#caption:has-text('slice')")
        return page

    return open_viewer


def screen(tab):
    return Image.open(io.BytesIO(tab.screenshot(clip=tab.locator("canvas").bounding_box()))).convert("RGB")


def middle(tab, selector):
    box = tab.locator(selector).bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def px_per_mm(tab):
    return tab.locator("#scale").bounding_box()["width"] / float(tab.inner_text("#scale").removesuffix(" mm"))


def slice_number(tab):
    return int(tab.inner_text("#caption").split()[3])


def in_lesion(tab):
    picture = screen(tab)
    return picture.getpixel(tuple(bounds_of(picture, CONTOUR.colour, 20)[0].astype(int)))


@pytest.mark.parametrize(("orientation", "most_voxels"), [(0, 10**6), (5, 10**6), (22, 10**6), (43, 10**5)])
def test_a_left_anterior_superior_lesion_lies_towards_l_a_and_s_to_scale(
    show, tmp_path, monkeypatch, orientation, most_voxels
):
    monkeypatch.setattr(viewer, "_MOST_VOXELS", most_voxels)
    tab = show(lesion_on_the_left(tmp_path, ORIENTATIONS[orientation]))
    towards_mm = {"L": 40, "A": 30, "S": 20}
    for plane, marks in {"Axial": "LA", "Coronal": "LS", "Sagittal": "AS"}.items():
        tab.get_by_label(plane).check()
        picture, scale, expected_mm = screen(tab), px_per_mm(tab), np.zeros(2)
        for mark in marks:
            direction = middle(tab, f".mark:text-is('{mark}')") - middle(tab, "canvas")
            expected_mm += towards_mm[mark] * direction / np.linalg.norm(direction)
        assert plane == "Sagittal" or expected_mm[0] > 0  # the patient's left is on the right
        for layer, side_mm in {CONTOUR: LESION_SIDE_MM, TRUTH: 32, GROWN_BOX: 56}.items():
            centre, size = bounds_of(picture, layer.colour, 45)
            assert (centre - np.divide(picture.size, 2)) / scale == pytest.approx(expected_mm, abs=0.6)
            assert size / scale == pytest.approx([side_mm] * 2, abs=0.8)
        # The image lies under the outlines: its white cube has the same centre.
        around = picture.crop((*(centre - 30 * scale), *(centre + 30 * scale)))
        assert bounds_of(around, 255, 25)[0] / scale == pytest.approx((30, 30), abs=0.8)


def test_wheel_keys_slider_and_buttons_move_through_the_slices(show):
    tab = show()
    start = slice_number(tab)
    tab.hover("canvas")
    tab.mouse.wheel(0, 100)
    tab.wait_for_selector(f"#caption:has-text('slice {start - 1} ')")
    for key in ("ArrowUp", "ArrowUp", "PageUp"):
        tab.keyboard.press(key)
    assert slice_number(tab) == start + 6
    assert not bounds_of(screen(tab), CONTOUR.colour, 20)
    tab.fill("[name=slice]", "0")
    tab.keyboard.press("ArrowDown")
    assert slice_number(tab) == 1
    tab.get_by_role("button", name="Dropped, 4.1 ml").click()
    assert bounds_of(screen(tab), DROPPED.colour, 20)
    tab.get_by_label("Dropped").uncheck()
    assert not bounds_of(screen(tab), DROPPED.colour, 20)


def test_each_layer_has_its_own_switch(show):
    tab, shown = show(), [TRUTH, FOUND_BOX, GROWN_BOX, CONTOUR]
    assert min(in_lesion(tab)) > 240
    tab.get_by_label("Probability").check()
    red, green, _ = in_lesion(tab)
    assert red > green + 60
    tab.get_by_label("Probability").uncheck()
    while shown:
        tab.get_by_label(shown.pop(0).name).uncheck()
        picture = screen(tab)
        assert [one for one in (TRUTH, FOUND_BOX, GROWN_BOX, CONTOUR) if bounds_of(picture, one.colour, 30)] == shown


def test_sequence_window_and_zoom_change_the_image(show):
    tab = show()
    tab.get_by_label("T2").check()
    assert max(in_lesion(tab)) < 15
    tab.keyboard.press("1")
    tab.get_by_label("Level").fill("255")
    assert 20 < max(in_lesion(tab)) < 80
    tab.click("#restore")
    assert min(in_lesion(tab)) > 240
    tab.drag_and_drop("canvas", "canvas", source_position={"x": 50, "y": 50}, target_position={"x": 150, "y": 150})
    assert max(in_lesion(tab)) < 160
    before = px_per_mm(tab)
    tab.get_by_label("Zoom").fill("3")
    assert px_per_mm(tab) == pytest.approx(3 * before, rel=0.01)
    assert bounds_of(screen(tab), CONTOUR.colour, 20)[1] / before == pytest.approx([3 * LESION_SIDE_MM] * 2, abs=1)


def test_a_click_sets_where_the_other_planes_cut(show):
    tab = show()
    tab.mouse.click(*(middle(tab, "canvas") + px_per_mm(tab) * np.array([-50.5, 31])))
    tab.get_by_label("Sagittal").check()
    assert slice_number(tab) == 131  # from the patient's left
    assert bounds_of(screen(tab), DROPPED.colour, 20)


def test_the_picture_pans_and_zooms_under_the_mouse(show):
    tab = show()
    start, size = bounds_of(screen(tab), CONTOUR.colour, 20)
    tab.get_by_label("Drag: pan").check()
    tab.drag_and_drop("canvas", "canvas", source_position={"x": 300, "y": 200}, target_position={"x": 220, "y": 260})
    assert bounds_of(screen(tab), CONTOUR.colour, 20)[0] == pytest.approx(np.add(start, (-80, 60)), abs=1)
    tab.hover("canvas", position=dict(zip("xy", np.add(start, (-80, 60)), strict=True)))
    tab.keyboard.down("Control")
    tab.mouse.wheel(0, -100)
    tab.wait_for_function("zoom > 1")
    centre, larger = bounds_of(screen(tab), CONTOUR.colour, 20)
    assert centre == pytest.approx(np.add(start, (-80, 60)), abs=1.5) and (larger > 1.15 * size).all()


def test_on_a_tablet_a_swipe_changes_the_slice_and_two_fingers_zoom_and_pan(show):
    (tab := show()).set_viewport_size({"width": 768, "height": 1024})
    assert tab.evaluate("document.documentElement.scrollWidth") == 768
    first, grey = slice_number(tab), in_lesion(tab)
    fingers(tab, [(300, 400)], [(300, 350)])
    assert (slice_number(tab), in_lesion(tab)) == (first + 2, grey)
    start, size = bounds_of(screen(tab), CONTOUR.colour, 20)
    box = tab.locator("canvas").bounding_box()
    x, y = np.add(start, (box["x"], box["y"]))
    fingers(tab, [(x - 40, y), (x + 40, y)], [(x - 180, y + 50), (x - 20, y + 50)])
    centre, larger = bounds_of(screen(tab), CONTOUR.colour, 20)
    assert centre == pytest.approx(np.add(start, (-100, 50)), abs=2) and larger == pytest.approx(2 * size, rel=0.05)
    assert slice_number(tab) == first + 2


def test_a_turned_sequence_and_a_further_structure_lie_where_they_belong(show, tmp_path):
    review = lesion_on_the_left(tmp_path, ORIENTATIONS[17])
    # The node, white in a coronal T2 that is turned by 17° and has other voxels.
    affine = rigid((3, -2, 1), (0, 0.3, 0)) @ [[0, 0, 1.5, -90], [3, 0, 0, -90], [0, -1.5, 0, 90], [0, 0, 0, 1]]
    grid = Grid((60, 120, 120), affine)
    white = np.linalg.norm(grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1)) - NODE_MM, axis=-1) < 7
    ranks, images = review.regions.voxels, {**review.images, "T2": Volume(100.0 * white, grid)}
    nodes = {"GTVn": Volume(ranks == 2, review.grid)}
    tab = show(replace(review, images=images, regions=Volume(ranks * (ranks == 1), review.grid), others=nodes))
    tab.get_by_role("button", name="GTVn, 4.1 ml").click()
    tab.keyboard.press("2")
    for plane in ("Axial", "Sagittal"):
        tab.get_by_label(plane).check()
        picture, scale = screen(tab), px_per_mm(tab)
        centre, size = bounds_of(picture, structure_layers(nodes)["GTVn"].colour, 20)
        assert size / scale == pytest.approx((16, 16), abs=0.8)
        around = picture.crop((*(centre - 15 * scale), *(centre + 15 * scale)))
        assert bounds_of(around, 255, 60)[0] / scale == pytest.approx((15, 15), abs=1)
    assert tab.get_by_label("GTVp").is_checked()


@pytest.mark.parametrize(("spacing_mm", "plane"), [((1, 1, 1), "Sagittal"), ((1, 5, 1), "Coronal")])
def test_the_viewer_opens_in_the_acquired_plane(tmp_path, spacing_mm, plane):
    grid = Grid((6, 8, 10), np.diag([*spacing_mm, 1.0]))
    empty = Volume(np.zeros(grid.shape, np.uint8), grid)
    viewer.write_viewer(tmp_path / "viewer.html", Review("case", "", {"T1": empty}, empty, None))
    assert f" checked>{plane}<" in (tmp_path / "viewer.html").read_text("utf-8")


def test_an_empty_result_opens_and_names_stay_text(show):
    name, empty = " ".join(AWKWARD_NAMES), Volume(np.zeros((6, 12, 10), np.int32), make_grid())
    flags = [Note("input", name)]
    tab = show(Review(name, "nothing found", {"T2": noise()}, empty, empty, flags=flags, is_demonstration=True))
    assert (tab.inner_text("h1"), tab.inner_text(".flags")) == (name, f"input {name}")
    assert all(text in tab.inner_text("header") for text in ("nothing found", "DEMONSTRATION", DISCLAIMER))
    assert tab.get_by_label("Contour (none)").is_disabled()


def test_a_noisy_scan_of_clinical_size_takes_under_two_megabytes_a_sequence(tmp_path):
    grid = make_grid((36, 512, 512), (5, 0.43, 0.43))
    voxels = np.random.default_rng(0).standard_normal(grid.shape, np.float32) * 20
    voxels[:, 60:450, 100:410] += 500
    empty = Volume(np.zeros(grid.shape, np.uint8), grid)
    viewer.write_viewer(
        tmp_path / "viewer.html", Review("case", "", {"T2": Volume(voxels, grid)}, empty, empty), is_full=True
    )
    assert (tmp_path / "viewer.html").stat().st_size < 2e6
