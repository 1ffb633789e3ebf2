"""Several structures of one case: their names, and never drawn against drawn empty."""

import json
import re

import numpy as np
import pytest

import nasoseg
from nasoseg.datasets.labelled import structure_choices
from nasoseg.datasets.structure_names import Wanted, structure_of
from nasoseg.grid import Volume
from nasoseg.outputs.structure_set import NamedMask, write_structures
from nasoseg.training import cache
from tests.support.cohorts import GRID, lesion, nifti_case, noise, oblique_grid, save
from tests.support.dicom_series import uid_of
from tests.support.structure_files import edited, series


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


def test_a_cohort_of_numbered_node_files_and_a_damaged_one(with_node_files, tmp_path):
    left = node() & (np.arange(24) < 17)
    (with_node_files / "a/GTVn.nii.gz").unlink()
    save(with_node_files / "a/a_GTVnd_L.nii.gz", (left * np.arange(24)).astype(np.uint8))
    save(with_node_files / "a/a_GTVnd_R.nii.gz", node() & ~left)
    (with_node_files / "b/GTVn.nii.gz").write_bytes(b"cut short")
    index, told = prepared(with_node_files, tmp_path)
    assert [entry.others_ml for entry in index.cases] == [(("GTVn", ml(node())),), (), ()]
    assert re.search("GTVn is not used, as .*GTVn.nii.gz: is truncated", told)
    with pytest.raises(nasoseg.UserError, match="is truncated"):
        prepared(with_node_files, tmp_path, structure=["GTVp", "GTVn"])


def test_a_list_with_a_column_for_the_nodes(with_node_files, tmp_path):
    rows = ["case,T2,GTVp,GTVn", "a,a/T2.nii.gz,a/label.nii.gz,a/n.nii.gz", "b,b/T2.nii.gz,b/label.nii.gz,"]
    (with_node_files / "a/GTVn.nii.gz").rename(with_node_files / "a/n.nii.gz")
    (with_node_files / "cases.csv").write_text("\n".join(rows))
    index, _ = prepared(with_node_files / "cases.csv", tmp_path)
    assert [entry.others_ml for entry in index.cases] == [(("GTVn", ml(node())),), ()]


@pytest.mark.parametrize("labels", [{"background": 0, "GTVp": 2, "GTVn": 1}, {"0": "none", "1": "GTVnd", "2": "GTVnx"}])
def test_a_data_set_that_names_its_values(tmp_path, labels):
    save(tmp_path / "data/imagesTr/a_0000.nii.gz", noise(0))
    save(tmp_path / "data/labelsTr/a.nii.gz", (2 * lesion() + node()).astype(np.uint8))
    (tmp_path / "data/dataset.json").write_text(json.dumps({"channel_names": {"0": "T2"}, "labels": labels}))
    (entry,) = prepared(tmp_path / "data", tmp_path)[0].cases
    assert (entry.tumour_ml, entry.others_ml) == (ml(lesion()), (("GTVn", ml(node())),))
    assert prepared(tmp_path / "data", tmp_path, label=[1, 2])[0].structures == ("GTVp",)


def test_an_archive_of_structure_sets_by_usual_names_and_the_sites(tmp_path):
    left, nothing = node() & (np.arange(24) < 17), node() & False
    archive = {
        "a": {"GTVp_7000": lesion(), "GTVn1": left, "GTVnd_R": node() & ~left, "GTVn_old": ~lesion(), "PGTVnd": ~left},
        "b": {"鼻咽 1": lesion(), "GTVn": nothing},
        "c": {"Primary": lesion()},
    }
    for name, rois in archive.items():
        stack, _ = series(tmp_path / "data" / name / "mr", oblique_grid(frame=uid_of(name)), patient=name)
        masks = [NamedMask(roi, Volume(voxels, stack.grid)) for roi, voxels in rois.items()]
        write_structures(path := tmp_path / "data" / name / "rs.dcm", masks, stack)
        with edited(path) as dataset:
            dataset.ApprovalStatus = "APPROVED"
    (tmp_path / "site.toml").write_text('[structures.GTVp]\nname = "Primary"\naliases = ["鼻咽*"]', "utf-8")
    index, told = prepared(tmp_path / "data", tmp_path, rules=tmp_path / "site.toml")
    assert [entry.tumour_ml for entry in index.cases] == [ml(lesion())] * 3
    assert [entry.others_ml for entry in index.cases] == [(("GTVn", ml(node())),), (("GTVn", 0),), ()]
    assert "(GTVn1 + GTVnd_R, without GTVn_old)" in told


@pytest.mark.parametrize(
    ("structure", "names"),
    [
        ("GTVp", "GTVp|GTVp_7000|GTVp1|GTVp_MR|gtv-nx|GTVnx 69.96Gy|GTV_T|\uff27\uff34\uff36\uff50"),
        ("GTVn", "GTVn|GTVn1|GTVnd_L|GTV-N 2|GTVn_6600|GTVrpn|GTV_LN_right|GTVnd_IIa|GTV_L_N"),
        (None, "PGTVnx|CTVn|GTVn+5mm|GTVn_5mm|GTVp+5|GTVp+n|GTVn+GTVp|GTVn_old|GTVp_old|LN_Neck_II|GTV_necrosis"),
    ],
)
def test_usual_names(structure, names):
    assert {name: structure_of(name, {}) for name in names.split("|")} == dict.fromkeys(names.split("|"), structure)


@pytest.mark.parametrize(
    ("wanted", "drawn", "chosen"),
    [
        (Wanted(), ["GTVp_7000", "GTVp", "GTV"], ["GTVp"]),
        (Wanted(), ["GTV", "GTVp_MR"], ["GTVp_MR"]),
        (Wanted(aliases={"GTVp": ["GTV*"]}), ["GTVn1", "GTV_70"], ["GTV_70"]),
        (Wanted(aliases={"GTVp": ["GTVp*"]}), ["GTVp_old", "GTVp"], ["GTVp"]),
        (Wanted(aliases={"GTVp": ["NP final", "NP*"]}), ["np1", "GTVp", "np_Final"], ["np_Final"]),
        (Wanted("GTVn", "", {"GTVn": ["GTVn*", "LN ?"]}), ["GTVnx", "GTVnd", "ln_1", "LN_12"], ["GTVnd", "ln_1"]),
        (Wanted("GTVn"), ["GTVn^auto", "GTVn_L"], ["GTVn_L"]),
        (Wanted("GTVn", "GTVn1"), ["GTVn1", "GTVn2"], ["GTVn1"]),
    ],
)
def test_which_names_are_chosen(wanted, drawn, chosen):
    assert wanted.choose(drawn, [], "here", "ROI") == chosen


def test_two_primaries_are_a_doubt_and_so_is_an_empty_gtvn_beside_a_drawn_node():
    with pytest.raises(nasoseg.UserError, match=r"several ROIs fit the primary tumour \(GTVp1, GTVp2\)"):
        Wanted().choose(["GTVp1", "GTVp2"], [], "here", "ROI")
    with pytest.raises(nasoseg.UserError, match="GTVn is empty but Node_L is drawn"):
        Wanted("GTVn").choose(["Node_L"], ["GTVn"], "here", "ROI")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": "../x=1"}, "is not NAME=VALUE"),
        ({"structure": "GTVn="}, "is not NAME=VALUE"),
        ({"structure": "GTVn=0"}, "0 is the background"),
        ({"structure": ["GTVp=1", "GTVn=1"]}, "the same value"),
        ({"structure": "GTVp=1", "label": 2}, "keep one of them"),
        ({"structure": [f"S{value}={value}" for value in range(1, 10)]}, "past the limit of 8"),
    ],
)
def test_structures_that_make_no_sense(options, message):
    with pytest.raises(nasoseg.UsageError, match=message):
        structure_choices(**options)
