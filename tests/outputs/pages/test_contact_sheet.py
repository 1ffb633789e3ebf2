from itertools import permutations, product

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from nasoseg.geometry.orientation import RAS_AXES, reorient
from nasoseg.grid import Grid, Volume
from nasoseg.outputs.pages.contact_sheet import TILE_PX, draw_tile, write_contact_sheet
from nasoseg.outputs.pages.drawing import OUTLINE_COLOUR, draw_outline, grey_window
from nasoseg.outputs.pages.review import structure_layers
from tests.support.reviews import bounds_of


def square_lesion():
    """A field 96 mm wide and 192 mm deep, with a 24 mm square to the patient's right and front."""
    affine = np.eye(4)
    affine[:3, :3] = RAS_AXES * (5, 2, 0.5)
    grid = Grid((7, 96, 192), affine)
    label = np.zeros(grid.shape, bool)
    label[5, 60:72, 120:168] = label[1, 10:12, 10:12] = True
    return Volume(100.0 * label, grid), Volume(label, grid)


def outlined(picture):
    return np.nonzero((np.asarray(picture) == OUTLINE_COLOUR).all(axis=-1))


def test_the_lesion_is_drawn_square_on_the_viewers_left_however_it_is_stored():
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        tile = draw_tile("a", *(reorient(volume, np.eye(3)[:, order] * signs) for volume in square_lesion()))
        rows, columns = outlined(tile)
        assert (rows.min(), rows.max(), columns.min(), columns.max()) == (48, 71, 60, 83)
        assert tile.getpixel((72, 60)) == (255, 255, 255)


def test_a_blank_image_with_no_lesion_and_an_odd_name_is_drawn_without_an_outline():
    grid = square_lesion()[0].grid
    tile = draw_tile("张三\n" * 40, Volume(np.zeros(grid.shape), grid), Volume(np.zeros(grid.shape, bool), grid))
    assert tile.size == (TILE_PX, TILE_PX)
    assert not outlined(tile)[0].size


def test_one_voxel_stays_visible_on_a_shrunken_slice():
    mask, picture = np.zeros((640, 640), bool), Image.new("RGB", (64, 64))
    mask[101, 333] = True
    draw_outline(picture, mask)
    assert np.transpose(outlined(picture)).tolist() == [[10, 33]]


def test_a_few_bright_voxels_do_not_darken_the_window():
    voxels = np.random.default_rng(0).uniform(0, 100, (64, 64))
    voxels[0, :5] = 30_000
    assert grey_window(voxels)[1] == pytest.approx(100, abs=2)


def test_the_sheet_holds_every_tile_in_reading_order(tmp_path):
    write_contact_sheet(tmp_path / "s.png", [Image.new("RGB", (TILE_PX,) * 2, (number, 0, 0)) for number in range(5)])
    with Image.open(tmp_path / "s.png") as sheet:
        centres = np.asarray(sheet)[TILE_PX // 2 :: TILE_PX, TILE_PX // 2 :: TILE_PX, 0]
    assert centres.ravel()[:5].tolist() == [0, 1, 2, 3, 4]


def test_a_sheet_replaces_only_an_untouched_sheet(tmp_path):
    path, tiles = tmp_path / "sheet.png", [Image.new("RGB", (TILE_PX, TILE_PX))]
    assert write_contact_sheet(path, tiles) == write_contact_sheet(path, tiles * 2) == path
    with Image.open(path) as annotated:
        (info := PngInfo()).add_text("Software", annotated.info["Software"])
        annotated.putpixel((9, 9), (255, 0, 0))
        annotated.save(path, pnginfo=info)
    mine = path.read_bytes()
    (tmp_path / "sheet-2.png").write_text("no picture")
    assert write_contact_sheet(path, tiles) == tmp_path / "sheet-3.png"
    assert path.read_bytes() == mine and (tmp_path / "sheet-2.png").read_text() == "no picture"


def test_a_tile_shows_a_slice_with_the_nodes_too_if_there_is_one():
    image, label = square_lesion()
    nodes = np.zeros(label.grid.shape, bool)
    nodes[1, 30:36, 24:48] = nodes[3, 20:60, 20:60] = True
    colour = structure_layers(["GTVn"])["GTVn"].colour
    tile = draw_tile("a", image, label, {"GTVn": Volume(nodes, label.grid)})
    centre, size = bounds_of(tile, colour)
    assert (centre.tolist(), size.tolist(), bool(outlined(tile)[0].size)) == ([126, 126], [12, 12], True)
    assert not bounds_of(draw_tile("a", image, label, {"GTVn": None}), colour)
