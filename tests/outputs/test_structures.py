"""Several structures, under a department's names, from a segmentation to its folder and on to DICOM."""

import json
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pydicom
import pytest
from scipy import ndimage
from scipy.spatial.distance import pdist

from nasoseg import Structure, UserError, export, read_case, segment, segment_all
from nasoseg.batch import job
from nasoseg.geometry.orientation import reorient
from nasoseg.grid import Volume
from nasoseg.inference.outline import Component
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.rois import list_rois
from nasoseg.io.nifti import read_nifti, write_nifti
from nasoseg.io.packed_mask import unpacked_mask
from nasoseg.outputs.case_folder import mask_files
from nasoseg.outputs.result import measured, read_result
from nasoseg.outputs.save import Writing, stage
from nasoseg.outputs.structure_set import NamedMask, tightly_cropped, write_structures
from tests.support.batches import contents, patient
from tests.support.dicom_series import make_grid
from tests.support.polygons import judged
from tests.support.structure_files import dciodvfy_errors, edited, read_back, same_points, series, write

SITE = """
[structures.GTVp]
name = "GTV_NP"
colour = "#0080ff"
[structures.GTVn]
name = "Nodes"
type = "CTV"
"""
PRIMARY, LEFT_NODE, RIGHT_NODE, STRAY = (
    np.s_[3:5, 20:26, 24:30],
    np.s_[1:3, 30:34, 40:44],
    np.s_[2, 31:33, 10:13],
    np.s_[5:7, 40:46, 20:26],
)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return patient(tmp_path_factory.mktemp("patients") / "007", dicom=True)


@pytest.fixture(scope="module")
def drawn(scans):
    """For any case of these scans: a primary, two nodes, and two dropped components of which one is a node."""
    found = segment(read_case(scans), model="demo")
    grid = found.outline.regions.grid
    regions, nodes = np.zeros(grid.shape, np.int32), np.zeros(grid.shape, bool)
    regions[PRIMARY], regions[1:3, 30:35, 40:44], regions[STRAY] = 1, 2, 3
    nodes[LEFT_NODE] = nodes[RIGHT_NODE] = True
    kept, *dropped = (Component((regions == rank).sum() * grid.voxel_ml, 0.9, (0, 0, 0)) for rank in (1, 2, 3))
    others = (Structure("GTVn", Volume(nodes, grid), nodes.sum() * grid.voxel_ml, 0.8),)
    outline = replace(found.outline, regions=Volume(regions, grid), kept=kept, dropped=tuple(dropped), others=others)
    return lambda case, *_: replace(found, case=case, outline=outline)


@pytest.fixture(scope="module")
def stacks(scans):
    return discover(scans).stacks


@pytest.fixture
def run(nasoseg, drawn, scans, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "find_tumour", drawn)

    def run(*options, site="", patients=scans):
        (tmp_path / "site.toml").write_text(site)
        return nasoseg(
            "segment", patients, "-o", tmp_path / "out", *options, *["--rules", tmp_path / "site.toml"] * bool(site)
        )

    run.folder = tmp_path / "out/007"
    return run


def styles(path):
    file = pydicom.dcmread(path)
    rois = zip(file.StructureSetROISequence, file.ROIContourSequence, file.RTROIObservationsSequence, strict=True)
    return [(roi.ROIName, list(drawn.ROIDisplayColor), seen.RTROIInterpretedType) for roi, drawn, seen in rois]


def save_as_an_editor_does(path, box):
    image = nib.load(path)
    voxels = np.asarray(image.dataobj).copy()
    voxels.T[box] = 0
    nib.save(nib.Nifti1Image(voxels, image.affine), path)
    return read_nifti(path)


def test_every_structure_reaches_its_file_the_rtstruct_and_the_terminal(run, stacks):
    line, result, rtstruct = run().out, read_result(run.folder), run.folder / "rtstruct.dcm"
    assert [roi.name for roi in list_rois(rtstruct)] == ["GTVp^auto", "GTVn^auto", "Dropped1^auto"]
    assert read_back(rtstruct, stacks, "Dropped1^auto").voxels[STRAY].all()
    for name, count in (("GTVp", 72), ("GTVn", 38)):
        mask = read_nifti(run.folder / f"structures/{name}.nii.gz")
        assert mask.voxels.sum() == count
        assert same_points(read_back(rtstruct, stacks, f"{name}^auto"), mask)
        assert np.array_equal(unpacked_mask(result.structures[name].voxels), mask.voxels)
        assert f"{name} {count * mask.grid.voxel_ml:.1f} ml" in line
    files = contents(run.folder)
    assert files["mask.nii.gz"] == files["structures/GTVp.nii.gz"]
    assert set(files) == {*result.sha256, "result.json"}
    assert dciodvfy_errors(rtstruct) == []


def test_the_departments_names_are_written_stay_unreviewed_and_redo_the_case(run, tmp_path):
    run()
    assert "skipped" in run(site='[structures.GTVp]\naliases = ["GTV*"]').out
    assert "skipped" not in run(site=SITE).out
    wanted = [("GTV_NP", [0, 128, 255], "GTV"), ("Nodes", [255, 200, 0], "CTV")]
    assert styles(run.folder / "rtstruct.dcm")[:2] == wanted
    assert all(roi.is_unreviewed for roi in list_rois(run.folder / "rtstruct.dcm"))
    assert (run.folder / "earlier-1-structures/GTVn.nii.gz").is_file()
    assert "skipped" in run(site=SITE).out
    export(run.folder, None, tmp_path / "again.dcm")
    assert styles(tmp_path / "again.dcm") == wanted
    export(run.folder / "structures/GTVn.nii.gz", None, tmp_path / "nodes.dcm")
    assert styles(tmp_path / "nodes.dcm") == wanted[1:]


def test_saving_follows_the_site_file_and_can_mark_a_replacement(drawn, scans, tmp_path):
    (tmp_path / "site.toml").write_text(SITE)
    found = drawn(read_case(scans, rules=tmp_path / "site.toml"))
    result = found.save(tmp_path / "007")
    assert [one.roi for one in result.structures.values()] == ["GTV_NP", "Nodes"]
    assert (tmp_path / "007" / result.scans.relative).resolve() == scans
    stage(found, tmp_path / "new", Writing(replaces="1.2.3"))
    file = pydicom.dcmread(tmp_path / "new/rtstruct.dcm")
    assert file.PredecessorStructureSetSequence[0].ReferencedSOPInstanceUID == "1.2.3"
    assert "NEW" in file.StructureSetLabel.split()
    assert dciodvfy_errors(tmp_path / "new/rtstruct.dcm") == []


def test_an_edited_structure_is_exported_and_never_lost(run, stacks, tmp_path):
    run()
    nodes = save_as_an_editor_does(run.folder / "structures/GTVn.nii.gz", RIGHT_NODE)
    primary = save_as_an_editor_does(run.folder / "mask.nii.gz", np.s_[3])
    shutil.copy(run.folder / "mask.nii.gz", run.folder / "mine.nii.gz")
    for file_format in ("rtstruct", "seg"):
        path = tmp_path / f"{file_format}.dcm"
        notes = export(run.folder, None, path, file_format=file_format, algorithm="manual").notes
        assert same_points(read_back(path, stacks, "GTVp"), primary)
        assert same_points(read_back(path, stacks, "GTVn"), nodes)
        assert [note for note in notes if "was not exported" in note] == [notes[0]]
        assert "mine.nii.gz" in notes[0]
    with pytest.raises(UserError, match="of another study"):
        export(run.folder, patient(tmp_path / "other", 2, dicom=True) / "SE0004", tmp_path / "wrong.dcm")
    save_as_an_editor_does(run.folder / "structures/GTVp.nii.gz", np.s_[4])
    with pytest.raises(UserError, match="both edited"):
        mask_files(run.folder, read_result(run.folder))

    assert "structures/GTVn.nii.gz" in run().out
    assert "was edited" in run(site=SITE).err
    assert run("--overwrite", site=SITE).status == 0
    assert same_points(read_nifti(run.folder / "structures/GTVn-edited-1.nii.gz"), nodes)


def test_contours_are_added_to_the_patients_own_set_and_fill_a_templates_empty_roi(run, scans, stacks, tmp_path):
    folder = shutil.copytree(scans, tmp_path / "007")
    stack = next(stack for stack in stacks if stack.series_number == 7)
    assert "matches no readable RTSTRUCT" in run("--add-to", "RS*.dcm", patients=folder).err
    template = [
        NamedMask(name, Volume(np.full(stack.grid.shape, name == "Body"), stack.grid)) for name in ("gtv_np", "Body")
    ]
    write_structures(original := folder / "RS.1.2.dcm", template, stack)
    with edited(original) as file:
        file.Manufacturer, file.ApprovalStatus = "Planner", "APPROVED"
    before = original.read_bytes()
    assert run("--add-to", "RS*.dcm", site=SITE, patients=folder).status == 0
    added = pydicom.dcmread(run.folder / "rtstruct.dcm")
    numbers = {roi.ROIName: roi.ROINumber for roi in added.StructureSetROISequence}
    assert numbers == {"GTV_NP": 1, "Body": 2, "Nodes": 4, "Dropped1^auto": 5}
    assert read_back(run.folder / "rtstruct.dcm", stacks, "GTV_NP").voxels.sum() == 72
    assert dciodvfy_errors(run.folder / "rtstruct.dcm") == []
    assert original.read_bytes() == before
    assert "skipped" in run("--add-to", original, site=SITE, patients=folder).out
    assert "is also an input" in run("--add-to", run.folder / "rtstruct.dcm", "--overwrite", patients=folder).err
    write(original, stack, name="Nodes")
    assert "already has a ROI called Nodes" in run("--add-to", original, site=SITE, patients=folder).err


def test_the_patients_id_appears_only_if_the_site_asks_and_a_case_keeps_its_folder(run, scans, tmp_path):
    header = pydicom.dcmread(next(scans.glob("*/*.dcm")))
    folder = shutil.copytree(scans, tmp_path / "disc")
    for path in folder.glob("*/*.dcm"):
        with edited(path) as file:
            file.PatientID = "../H123"

    def telling():
        files = contents(tmp_path / "out")
        return {name for name in files if b"H123" in files[name] + name.encode() and not name.endswith(".dcm")}

    assert "H123" not in run(patients=folder).out
    result = read_result(tmp_path / "out/disc")
    assert (result.study_uid, result.study_date) == (header.StudyInstanceUID, header.StudyDate)
    assert result.patient
    assert telling() == set()
    assert "skipped" in run(site="patient_ids = true", patients=folder).out
    assert read_result(tmp_path / "out/disc").patient_id == "../H123"
    moved = tmp_path / "moved"
    moved.mkdir()
    assert "skipped" in run(patients=folder.rename(moved / "disc")).out
    assert read_result(tmp_path / "out/disc").scans.folder == str(moved / "disc")
    assert telling() == set()
    shutil.rmtree(tmp_path / "out")
    run(site="patient_ids = true", patients=moved / "disc")
    assert json.loads((tmp_path / "out/_H123_disc/result.json").read_text())["patient_id"] == "../H123"


def test_a_result_knows_the_zip_that_held_its_scans(run, scans, tmp_path):
    run(patients=shutil.make_archive(tmp_path / "007", "zip", scans))
    assert read_result(run.folder).scans.series["T1CE"].path == str(tmp_path / "007.zip/SE0007")
    assert len(export(run.folder, None, tmp_path / "rt.dcm").rois) == 2
    (tmp_path / "007.zip").unlink()
    with pytest.raises(UserError, match="or give their folder with `series`"):
        export(run.folder, None, tmp_path / "gone.dcm")


def test_a_stopped_run_lists_the_cases_that_it_did_not_reach(tmp_path, monkeypatch):
    for name in ("first", "second"):
        patient(tmp_path / "in" / name)
    seen = []

    def stopped(*_, **__):
        seen.append((tmp_path / "out/summary.csv").read_text("utf-8-sig"))  # what a kill would leave
        raise KeyboardInterrupt

    monkeypatch.setattr("nasoseg.batch.run.in_processes", stopped)
    with pytest.raises(KeyboardInterrupt):
        segment_all(tmp_path / "in", tmp_path / "out")
    for summary in (*seen, (tmp_path / "out/summary.csv").read_text("utf-8-sig")):
        assert [line.split(",")[0] for line in summary.splitlines()[1:]] == ["first", "second"]


@pytest.mark.parametrize("axes", [np.eye(3), np.eye(3)[[2, 0, 1]] * [-1, 1, -1]])
def test_lengths_are_those_of_the_widest_lesion_in_any_axis_order(axes):
    grid = make_grid((9, 70, 60), (4, 0.6, 0.9), rotation_deg=(0, 0, 25))
    voxels = ndimage.gaussian_filter(np.random.default_rng(3).standard_normal(grid.shape), (0.7, 4, 3)) > 0.08
    lesions, count = ndimage.label(voxels, np.ones((3, 3, 3)))
    edges = np.array([(0, 0.5, 0), (0, -0.5, 0), (0, 0, 0.5), (0, 0, -0.5)])
    points = [np.argwhere(lesions == number) for number in range(1, count + 1)]
    planes = [lesion[lesion[:, 0] == index] for lesion in points for index in set(lesion[:, 0])]
    widest_mm = max(pdist(grid.to_patient((plane[:, None] + edges).reshape(-1, 3))).max() for plane in planes)
    found = measured(reorient(Volume(voxels, grid), axes))
    assert count > 2
    assert found.longest_axial_mm == pytest.approx(widest_mm, abs=0.06)
    assert found.head_to_foot_mm == 4 * (np.ptp(np.argwhere(voxels)[:, 0]) + 1)
    assert found.volume_ml == pytest.approx(voxels.sum() * 4 * 0.6 * 0.9 / 1000, abs=1e-3)


def test_real_masks_keep_every_node_from_mask_to_rtstruct_and_back(real_data, tmp_path):
    paths, node_counts = sorted(real_data.glob("masks/*.nii.gz")), []
    for path in paths:
        labels = tightly_cropped(read_nifti(path))
        stack, images = series(tmp_path / path.name, replace(labels.grid, frame="1.2.3"))
        write_nifti(mask := tmp_path / "labels.nii.gz", labels)
        rtstruct = tmp_path / f"{path.name}.dcm"
        export(mask, tmp_path / path.name, rtstruct, label=[1, 2], name=["GTVp^auto", "GTVn^auto"])
        for value, name in enumerate(("GTVp^auto", "GTVn^auto"), 1):
            truth = Volume(labels.voxels == value, labels.grid)
            assert np.array_equal(judged(rtstruct, name, images), truth.voxels)
            assert not truth.voxels.any() or same_points(read_back(rtstruct, [stack], name), truth)
        node_counts.append(ndimage.label(labels.voxels == 2, np.ones((3, 3, 3)))[1])
    assert len(paths) == 10
    assert max(node_counts) > 2
