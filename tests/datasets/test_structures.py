"""Several structures of one case: their names, and never drawn against drawn empty."""

import numpy as np
import pytest

import nasoseg
from nasoseg.training import cache
from tests.support.cohorts import GRID, lesion, nifti_case, save


def node():
    voxels = np.zeros(GRID.shape, bool)
    voxels[3:5, 12:17, 14:20] = True
    return voxels


def prepared(data, tmp_path, **options):
    told = []
    index = cache.read_index(nasoseg.prepare(data, tmp_path / "cache", tell=told.append, overwrite=True, **options))
    return index, "\n".join(told)


def ml(voxels):
    return pytest.approx(voxels.sum() * GRID.voxel_ml, rel=1e-4)


@pytest.fixture
def with_node_files(tmp_path):
    """Nodes that are drawn, empty, and never drawn."""
    for name, nodes in (("a", node()), ("b", node() & False), ("c", None)):
        nifti_case(tmp_path / "data" / name)
        if nodes is not None:
            save(tmp_path / "data" / name / "GTVn.nii.gz", nodes)
    return tmp_path / "data"


def test_nodes_are_found_unasked_and_never_drawn_is_not_empty(with_node_files, tmp_path):
    index, told = prepared(with_node_files, tmp_path)
    assert index.structures == ("GTVp", "GTVn")
    assert [entry.others_ml for entry in index.cases] == [(("GTVn", ml(node())),), (("GTVn", 0),), ()]
    assert [entry.tumour_ml for entry in index.cases] == [ml(lesion())] * 3
    cases = [cache.read_case(tmp_path / "cache", entry) for entry in index.cases]
    assert cases[0].others["GTVn"].max() == 1 and not (cases[0].others["GTVn"] * cases[0].label).any()
    assert "drawn in 1 case, empty in 1, and was never drawn in 1" in told


def test_roi_gtvn_makes_the_nodes_the_only_structure_and_never_takes_the_tumour_for_them(with_node_files, tmp_path):
    index, told = prepared(with_node_files, tmp_path, roi="GTVn", skip_bad=True)
    assert index.structures == ("GTVn",)
    assert [entry.tumour_ml for entry in index.cases] == [ml(node()), 0]
    assert "has no ROI, segment or label file called GTVn" in told


def test_a_missing_value_is_drawn_empty(tmp_path):
    nifti_case(tmp_path / "data/a", (lesion() + 2 * node()).astype(np.uint8))
    nifti_case(tmp_path / "data/b", lesion())
    index, _ = prepared(tmp_path / "data", tmp_path, structure=["gtvn=2", "GTVp=1"])
    assert index.structures == ("GTVp", "GTVn")
    assert [entry.others_ml for entry in index.cases] == [(("GTVn", ml(node())),), (("GTVn", 0),)]
    assert [entry.tumour_ml for entry in index.cases] == [ml(lesion())] * 2


def test_nodes_that_are_empty_in_every_case_are_not_learned(with_node_files, tmp_path):
    (with_node_files / "a/GTVn.nii.gz").unlink()
    index, _ = prepared(with_node_files, tmp_path)
    assert index.structures == ("GTVp",)
    assert not any(cache.read_case(tmp_path / "cache", entry).others for entry in index.cases)
    with pytest.raises(nasoseg.UserError, match="no usable case in which GTVn is drawn"):
        prepared(with_node_files, tmp_path, structure=["GTVp", "GTVn"])
