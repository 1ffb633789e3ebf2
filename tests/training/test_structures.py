"""Several structures from one model: a bright ball in front is the primary, and those behind are nodes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nasoseg.case import SEQUENCES, TISSUE_LEVEL, WorkingImage
from nasoseg.errors import silent
from nasoseg.geometry.masks import connected_regions, dice
from nasoseg.inference.flags import model_flags
from nasoseg.inference.model import load_model
from nasoseg.inference.outline import Stopwatch, outline
from nasoseg.recipe import load_recipe
from nasoseg.stages.chain import Calibration, Chain, build_chain
from nasoseg.stages.localiser import Localisation, Localiser
from nasoseg.stages.refiner import PreparedCase
from nasoseg.training.calibration import calibrate
from nasoseg.training.fit import _boxed_in_time, boxed_case, fit_chain, pretrain
from nasoseg.training.loop import _loss
from tests.support.training import quick_recipe, working_grid

GRID, BOTH = working_grid((3, 48, 48)), ("GTVp", "GTVn")
_, ROWS, COLUMNS = np.indices(GRID.shape)


def head(seed):
    """The nodes are the larger, and look the same."""
    row, left, right = np.random.default_rng(seed).integers(-2, 3, 3)
    primary = np.hypot(ROWS - 34 - row, COLUMNS - 24 - left) < 4
    nodes = (np.hypot(ROWS - 12, COLUMNS - 12 - left) < 6) | (np.hypot(ROWS - 12 - row, COLUMNS - 36 - right) < 5)
    voxels = np.repeat(TISSUE_LEVEL * (1 + (primary | nodes)[:, None]), 3, 1).astype(np.float32)
    voxels[..., 42:, :] = 0
    return PreparedCase(
        WorkingImage(voxels, GRID, SEQUENCES), primary.astype(np.float32), {"GTVn": nodes.astype(np.float32)}
    )


class Knowing:
    """Either stage, answering from the truth."""

    def __init__(self, case, sureness=0.9):
        self.maps = sureness * np.array([case.label, case.others["GTVn"]])

    def predict(self, image, box, prior):
        return self.maps.sum(0)[box]

    def localiser(self, structures):
        localiser, maps = Localiser(load_recipe("default").localiser, "cpu", structures), self.maps[-len(structures) :]
        boxes = tuple(connected_regions(maps.sum(0) > 0)[1])
        localiser.predict = lambda _: Localisation(maps.sum(0), boxes, maps if len(maps) > 1 else None)
        return localiser

    def chain(self, structures=BOTH):
        return Chain(load_recipe("default"), self.localiser(structures), {"known": self}, structures)


@pytest.mark.parametrize("structures", [BOTH, ("GTVp",)])
def test_place_and_not_size_tells_the_primary_with_or_without_node_labels(tmp_path, structures):
    torch.manual_seed(0)
    (path := quick_recipe(tmp_path, 40)).write_text(
        path.read_text().replace("width = 4", "width = 8").replace("steps = 40", "steps = 160", 1)
    )
    chain = build_chain(load_recipe(str(path)), "cpu", structures)
    cases = [head(seed) if seed % 3 and structures == BOTH else replace(head(seed), others={}) for seed in range(9)]
    fit_chain(chain, cases, [], seed=0, seconds=None, checkpoints=tmp_path, progress=silent)
    for refiner in chain.refiners:
        drawn = outline((unseen := head(99)).image, chain, refiner, GRID, Stopwatch())
        assert dice(drawn.mask.voxels, unseen.label > 0) > 0.7
        assert [dice(one.volume.voxels, unseen.others["GTVn"] > 0) > 0.7 for one in drawn.others] == [True] * (
            structures == BOTH
        )


def test_a_model_of_nodes_alone_keeps_them_all():
    case = head(0)
    drawn = outline(case.image, Knowing(case).chain(("GTVn",)), "known", GRID, Stopwatch())
    assert len(connected_regions(drawn.mask.voxels)[1]) == 2 and not drawn.mask.voxels[case.label > 0].any()


@pytest.mark.parametrize(("primary", "nodes", "is_flagged"), [(1, 1, False), (0, 1, True), (0, 0, False)])
def test_nodes_without_a_primary_are_called_doubtful(primary, nodes, is_flagged):
    case = head(0)
    case = replace(case, label=primary * case.label, others={"GTVn": nodes * case.others["GTVn"]})
    drawn = outline(case.image, Knowing(case).chain(), "known", GRID, Stopwatch())
    flags = model_flags(case.image, drawn, load_model("demo").manifest, "dcnet")
    assert ("no-primary" in {flag.code for flag in flags}) == is_flagged


def test_nodes_that_were_never_drawn_teach_nothing_and_empty_ones_do():
    logits, truth = torch.ones(2, 2, 8, 8, requires_grad=True), torch.zeros(2, 2, 8, 8)
    truth[0, 1], truth[0, 0, 0] = -1, 1
    _loss(logits, truth, load_recipe("default").localiser.training).backward()
    assert not logits.grad[0, 1, 1:].any() and (logits.grad[0, 1, 0] > 0).all() and (logits.grad[1, 1] > 0).all()
    case = head(0)
    for others, is_lesion in (({}, True), ({"GTVn": 0 * case.label}, False)):
        taught = boxed_case(Knowing(case).localiser(BOTH), replace(case, others=others)).case.label
        assert (taught[case.others["GTVn"] > 0] == is_lesion).all()


@pytest.mark.parametrize(("seconds", "looked_at"), [(1e-6, 32), (None, 40)])
def test_short_of_time_the_localiser_sees_some_cases_and_a_network_still_learns_all(seconds, looked_at):
    case = head(0)
    cases = [case, replace(case, others={})] * 20
    boxed, unboxed = _boxed_in_time(Knowing(case).localiser(BOTH), cases, seconds, 0)
    assert (len(boxed), len(unboxed)) == (looked_at, 40 - looked_at) and all(one.boxes for one in boxed)
    for one in boxed + unboxed:
        assert np.array_equal(one.case.label, case.label + case.others["GTVn"])


def test_thresholds_and_limits_follow_the_held_out_patients():
    case = head(0)
    sure, doubtful = (calibrate(Knowing(case, p).chain(), "known", [case], are_held_out=True)[0] for p in (0.9, 0.28))
    assert sure.thresholds == {"GTVp": 0.35, "GTVn": 0.35} and doubtful.thresholds == {"GTVp": 0.25, "GTVn": 0.25}
    assert (sure.low_confidence, doubtful.low_confidence) == pytest.approx((0.84, 0.22))


def test_one_faint_tumour_among_several_does_not_move_the_threshold():
    cases = [head(0) for _ in range(4)]
    knowing = Knowing(cases[0])
    knowing.predict = lambda image, box, prior: knowing.maps.sum(0)[box] * (0.25 if image is cases[0].image else 1)
    assert calibrate(knowing.chain(), "known", cases, are_held_out=True)[0].thresholds["GTVp"] == 0.35


@pytest.mark.parametrize(("healthy_share", "is_kept"), [(0, True), (0.1, False)])
def test_a_faint_finding_is_dropped_only_where_tumours_are_often_absent(healthy_share, is_kept):
    case = head(0)
    limits, _ = calibrate(Knowing(case).chain(), "known", [case], are_held_out=True, healthy_share=healthy_share)
    sure, faint = (
        outline(
            case.image,
            replace(Knowing(case, p).chain(), calibration={"known": limits}),
            "known",
            GRID,
            Stopwatch(),
        )
        for p in (0.9, 0.55)
    )
    assert sure.kept and sure.others[0].volume_ml
    assert (bool(faint.kept), faint.mask.voxels.any(), bool(faint.others[0].volume_ml)) == (is_kept,) * 3
    assert len(faint.dropped) == (not is_kept) and faint.regions.voxels.max() == 1 + (not is_kept)


def test_the_rim_that_a_low_threshold_adds_does_not_lose_a_sure_tumour():
    knowing, distance = Knowing(case := head(0)), np.hypot(ROWS - 34, COLUMNS - 24)
    knowing.maps[0] = np.select([distance < 4, distance < 8], [0.9, 0.25])
    limits = Calibration(thresholds={"GTVp": 0.2}, least_merit=0.3)
    drawn = outline(case.image, replace(knowing.chain(), calibration={"known": limits}), "known", GRID, Stopwatch())
    assert dice(drawn.mask.voxels, distance < 8) > 0.95


@pytest.mark.parametrize(("name", "is_pretrained"), [("default", True), ("from-scratch", False)])
def test_the_default_recipe_begins_as_the_demonstration_model(name, is_pretrained):
    chain, demo = build_chain(load_recipe(name), "cpu"), load_model("demo").chain("cpu")
    pretrain(chain.recipe, chain.stages, chain.structures)
    for stage in ("localiser", "dcnet"):
        ours, theirs = (next(one.stages[stage].network.parameters()) for one in (chain, demo))
        assert torch.equal(ours, theirs) == chain.stages[stage].is_pretrained == is_pretrained
