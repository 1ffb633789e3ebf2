"""The chain's logic, with stages that answer from a known picture."""

import numpy as np
import pytest

from nasoseg.case import WorkingImage
from nasoseg.geometry.resample import respaced
from nasoseg.inference.outline import Stopwatch, outline
from nasoseg.recipe import load_recipe
from nasoseg.stages.chain import Chain
from nasoseg.stages.localiser import Localisation, Localiser
from tests.support.training import working_grid

GRID = working_grid((14, 160, 160))
IMAGE = WorkingImage(np.zeros((14, 3, 160, 160), np.float32), GRID, ("T2",))


class KnownRefiner:
    def __init__(self, probability):
        self.probability = probability

    def predict(self, image, box, prior):
        return self.probability[box]


def run(regions, boxes, source=GRID, **options):
    probability = np.random.default_rng(0).uniform(0, 0.01, GRID.shape).astype(np.float32)
    for box, value in regions:
        probability[box] += value
    recipe = load_recipe("anywhere")
    recipe = recipe.model_copy(update={"postprocessing": recipe.postprocessing.model_copy(update={"threshold": 0.5})})
    localiser = Localiser(recipe.localiser, "cpu")
    localiser.predict = lambda image: Localisation(probability, tuple(boxes))
    return outline(
        IMAGE, Chain(recipe, localiser, {"known": KnownRefiner(probability)}), "known", source, Stopwatch(), **options
    )


def test_the_box_grows_by_fifteen_pixels_and_five_millimetres():
    tumour = np.s_[4:7, 50:70, 60:90]
    drawn = run([(tumour, 0.9)], [tumour])
    assert (drawn.found_box, drawn.box) == (tumour, np.s_[3:8, 35:85, 45:105])


def test_only_the_sides_that_the_mask_touches_grow_again():
    drawn = run([(np.s_[4:9, 50:70, 60:130], 0.9)], [np.s_[4:7, 50:70, 60:90]])
    assert drawn.box == np.s_[3:10, 35:85, 45:135]
    assert drawn.kept.volume_ml == pytest.approx(35, rel=0.01)


def test_the_refiner_decides_among_candidates_and_the_loser_is_listed():
    node, lesion = np.s_[1:5, 10:50, 10:50], np.s_[8:11, 110:130, 110:130]
    drawn = run([(node, 0.6), (lesion, 0.95)], [node, lesion])
    assert drawn.found_box == lesion and drawn.mask.voxels[lesion].mean() > 0.98
    assert [round(component.volume_ml) for component in drawn.dropped] == [32]


def test_the_mask_comes_back_on_a_finer_source_grid():
    tumour = np.s_[4:7, 50:70, 60:90]
    drawn = run([(tumour, 0.99)], [tumour], respaced(GRID, (5, 0.5, 0.5)))
    assert drawn.mask.voxels.shape == (14, 320, 320)
    assert drawn.mask.voxels[4:7, 100:140, 120:180].sum() == drawn.mask.voxels.sum() == pytest.approx(7200, rel=0.01)


def test_a_given_box_replaces_the_localiser_and_never_grows():
    box = np.s_[4:6, 50:60, 60:70]
    drawn = run([(np.s_[2:9, 30:90, 30:90], 0.9)], [], given_box=box)
    assert drawn.box == box and drawn.mask.voxels.sum() == 200


def test_no_candidate_gives_an_empty_outline():
    drawn = run([], [])
    assert drawn.kept is None and drawn.box is None and not drawn.mask.voxels.any()
