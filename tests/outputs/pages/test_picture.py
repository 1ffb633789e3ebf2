from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from nasoseg import DISCLAIMER
from nasoseg.grid import Volume
from nasoseg.outputs.pages import drawing
from nasoseg.outputs.pages.picture import AXIAL_SQUARE_PX, CLOSE_SQUARE_PX, WIDTH_PX, write_preview
from nasoseg.outputs.pages.review import CONTOUR, DROPPED, FOUND_BOX, GROWN_BOX, TRUTH, Note, Review
from tests.support.dicom_series import make_grid, noise
from tests.support.orientations import ORIENTATIONS
from tests.support.reviews import AWKWARD_NAMES, LESION_SIDE_MM, bounds_of, lesion_on_the_left

LEFT_PX, TOP_PX, PANEL_PX = AXIAL_SQUARE_PX
PX_PER_MM = PANEL_PX / 180


@pytest.fixture
def written(monkeypatch):
    """Each text drawn, with its position in its own panel."""
    texts, draw_text = [], ImageDraw.ImageDraw.text

    def spy(self, position, text, *arguments):
        texts.append((text, position))
        draw_text(self, position, text, *arguments)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", spy)
    return texts


def drawn(folder, review):
    write_preview(folder / "preview.png", review)
    return Image.open(folder / "preview.png").convert("RGB")


def square(picture, left, top, side):
    return picture.crop((left, top, left + side, top + side))


def panels(picture):
    lefts = (LEFT_PX, (WIDTH_PX - PANEL_PX) // 2, WIDTH_PX - LEFT_PX - PANEL_PX)
    return [square(picture, left, TOP_PX, PANEL_PX) for left in lefts]


def plain(grid, regions=None):
    labels = Volume(np.zeros(grid.shape, np.int32) if regions is None else regions, grid)
    return Review("case", "nothing found", {"T2": noise(grid)}, labels, labels)


def test_a_left_anterior_superior_lesion_lies_towards_l_a_and_s_to_scale(tmp_path, written):
    picture = drawn(tmp_path, lesion_on_the_left(tmp_path))
    marks = [(text, np.sign(np.subtract(position, PANEL_PX // 2))) for text, position in written if len(text) == 1]
    towards_mm = {"L": 40, "A": 30, "S": 20}
    for number, panel in enumerate(panels(picture)):
        own_marks = dict(marks[4 * number : 4 * number + 4])
        assert "".join(own_marks) == ("RLAP", "RLSI", "APSI")[number]
        expected_mm = sum(towards_mm.get(mark, 0) * direction for mark, direction in own_marks.items())
        for layer, side_mm in {CONTOUR: LESION_SIDE_MM, TRUTH: 32, FOUND_BOX: 40, GROWN_BOX: 56}.items():
            centre, size = bounds_of(panel, layer.colour)
            # The field moves off the middle of the scan only if the box would not fit.
            assert (centre - PANEL_PX / 2) / PX_PER_MM == pytest.approx(expected_mm, abs=1)
            assert size / PX_PER_MM == pytest.approx([side_mm] * 2, abs=1)
        x, y = centre.astype(int)
        assert min(panel.getpixel((x, y))) > 240 > max(panel.getpixel((PANEL_PX - x, y)))
    _, (bar_px, _) = bounds_of(panels(picture)[1].crop((240, PANEL_PX - 12, PANEL_PX, PANEL_PX)), 255)
    assert ("50 mm" in dict(written), bar_px) == (True, round(50 * PX_PER_MM))


@pytest.mark.parametrize("orientation", ORIENTATIONS[1::6], ids=str)
def test_the_stored_orientation_changes_nothing(tmp_path, orientation):
    upright, turned = lesion_on_the_left(tmp_path), lesion_on_the_left(tmp_path, orientation)
    assert not turned.grid.coincides_with(upright.grid)
    assert drawn(tmp_path, turned).tobytes() == drawn(tmp_path, upright).tobytes()


def test_a_dropped_component_off_the_three_planes_gets_a_tile_on_its_own_side(tmp_path):
    picture = drawn(tmp_path, lesion_on_the_left(tmp_path))
    _, top, side = CLOSE_SQUARE_PX
    (x, y), _ = bounds_of(square(picture, WIDTH_PX - LEFT_PX - side, top, side), DROPPED.colour)
    assert (np.array([x, y]) / side - 0.5) * 180 == pytest.approx((-50, 30), abs=2)


@given(first=st.integers(0, 8), slices=st.integers(1, 9), dropped=st.integers(0, 3))
def test_both_thumbnails_show_the_contour(tmp_path_factory, first, slices, dropped):
    regions = np.zeros((9, 12, 10), np.int32)
    regions[first : first + slices, 4:7, 4:7] = 1
    regions[0, 0, : 2 * dropped : 2] = np.arange(dropped) + 2
    picture = drawn(tmp_path_factory.getbasetemp(), plain(make_grid(regions.shape), regions))
    assert all(bounds_of(square(picture, *part), CONTOUR.colour) for part in (AXIAL_SQUARE_PX, CLOSE_SQUARE_PX))


@pytest.mark.parametrize(
    "grid",
    [
        make_grid((1, 40, 30)),
        make_grid((1, 1, 2)),
        make_grid((2, 30, 900), (0.1, 2, 0.3)),
        make_grid((8, 40, 30), plane="sagittal", rotation_deg=(20, 10, 30)),
    ],
)
def test_odd_scans_are_drawn_with_and_without_a_contour(tmp_path, grid):
    assert not bounds_of(drawn(tmp_path, plain(grid)), CONTOUR.colour)
    corner = np.zeros(grid.shape, np.int32)
    corner[-1, -1, -1] = 1
    assert bounds_of(panels(drawn(tmp_path, plain(grid, corner)))[0], CONTOUR.colour, 60)


def test_flags_the_demonstration_mark_and_the_disclaimer_are_written(tmp_path, written):
    review = plain(make_grid())
    drawn(tmp_path, review)
    assert {"nothing found", DISCLAIMER} <= dict(written).keys()
    assert "DEMONSTRATION" not in dict(written)
    flags = [Note("large-shift", "T2 was moved by 3.1°."), Note("input", "Many words. " * 40 + "The end.")]
    picture = drawn(tmp_path, replace(review, flags=flags, is_demonstration=True))
    assert {"DEMONSTRATION", "large-shift: T2 was moved by 3.1°."} <= dict(written).keys()
    assert written[-1][0].endswith("end.")
    assert len(picture.crop((WIDTH_PX - 8, 0, WIDTH_PX, picture.height)).getcolors()) == 1


@pytest.mark.parametrize("name", [*AWKWARD_NAMES[:2], "Müller\n", "bad\udcff", "W" * 120])
def test_a_name_stays_one_line_of_text_clear_of_the_mark(tmp_path, written, name):
    drawn(tmp_path, replace(plain(make_grid()), title=name))
    assert any(text.lstrip(".") and text.lstrip(".")[:3] in name and text.isprintable() for text, _ in written[-3:-2])
    assert dict(written)["nothing found"][0] < 0.6 * WIDTH_PX


def test_letters_that_no_font_has_are_spelled_out(monkeypatch):
    monkeypatch.setattr(drawing, "_SYSTEM_FONTS", ())
    assert drawing.typeset("张三", 14)[0] == "\\u5f20\\u4e09"
    assert drawing.typeset("Иван Müller", 14)[0] == "Иван Müller"
