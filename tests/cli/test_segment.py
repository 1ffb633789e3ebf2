import json
import shutil
from itertools import combinations

import nibabel as nib
import numpy as np
import pydicom
import pytest
import torch

from nasoseg.bundled import bundled_folder
from nasoseg.case import SEQUENCES
from nasoseg.geometry.masks import dice
from nasoseg.geometry.resample import moved, resample_mask
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.registration import routes_between
from nasoseg.io.dicom.roi_masks import read_roi, stack_of
from nasoseg.io.dicom.rois import list_rois
from nasoseg.io.nifti import Mark, read_header, read_nifti, write_nifti
from nasoseg.networks import torch_runtime
from nasoseg.stages.network_stage import NetworkStage
from sample_data.generator import make_phantom
from sample_data.generator.cases import write_dicom_case
from tests.support.orientations import ORIENTATIONS, in_ras
from tests.support.planning_ct import make_planning_ct, write_planning_ct
from tests.support.training import write_phantom


@pytest.fixture
def case(sample_data, tmp_path):
    return shutil.copytree(sample_data / "nifti/phantom003", tmp_path / "case")


@pytest.fixture
def segment(nasoseg, tmp_path):
    """Segment one case into a new folder, and return that case's output folder."""

    def run(folder, *options):
        output = tmp_path / f"out{len(list(tmp_path.glob('out*')))}"
        outcome = nasoseg("segment", folder, "-o", output, *options)
        assert outcome.status == 0, outcome.err
        return output / folder.name

    return run


def result(folder):
    return json.loads((folder / "result.json").read_text())


def flags(folder):
    return {flag["code"] for flag in result(folder)["flags"]}


def mask(folder):
    return read_nifti(folder / "mask.nii.gz")


def dice_with_label(output, folder):
    label = read_nifti(folder / "label.nii.gz")
    return dice(resample_mask(mask(output), label.grid).voxels, label.voxels > 0)


def test_the_samples_and_their_nodes_are_outlined_and_a_healthy_head_is_not(nasoseg, sample_data, tmp_path):
    outcome = nasoseg("segment", sample_data, "-o", tmp_path)
    assert outcome.status == 0
    *with_lesion, healthy = sorted(sample_data.glob("*/phantom0*"), key=lambda folder: folder.name)
    assert len(with_lesion) == 4
    for folder in with_lesion:
        output = tmp_path / folder.name
        assert dice_with_label(output, folder) > 0.75
        assert (result(output)["structures"]["GTVn"]["volume_ml"] > 5) == (folder.name[-1] in "24")
        assert result(output)["volume_ml"] == pytest.approx(
            mask(output).voxels.sum() * mask(output).grid.voxel_ml, abs=0.001
        )
        assert (output / "rtstruct.dcm").exists() == (folder.parent.name == "dicom")
    assert result(tmp_path / healthy.name)["status"] == "empty"
    assert f"{healthy.name}: GTVp nothing found, GTVn nothing found" in outcome.out


def test_the_rtstruct_is_the_mask_on_the_contrast_series(segment, sample_data):
    folder = sample_data / "dicom/phantom002"
    output = segment(folder)
    roi = list_rois(output / "rtstruct.dcm")[0]
    stack = stack_of(roi, discover(folder).stacks)
    assert roi.name == "GTVp^auto" and stack.acquisition.has_contrast_agent
    assert mask(output).grid.coincides_with(stack.grid) and mask(output).grid.frame == stack.grid.frame
    np.testing.assert_array_equal(read_roi(roi, stack).mask.voxels, mask(output).voxels)
    assert "DEMO" in pydicom.dcmread(output / "rtstruct.dcm").StructureSetLabel.upper()


def test_a_missing_slice_gives_a_regular_image_beside_the_mask(segment, sample_data, tmp_path):
    folder = shutil.copytree(sample_data / "dicom/phantom001", tmp_path / "gap")
    sorted((folder / "SE0007").iterdir())[2].unlink()
    output = segment(folder)
    assert read_header(output / "image.nii.gz").grid.coincides_with(mask(output).grid)
    assert dice_with_label(output, folder) > 0.75 and "input" in flags(output)


def test_all_48_orientations_give_the_same_mask_in_patient_space(nasoseg, segment, tmp_path):
    write_phantom(case := tmp_path / "case", 11, shape=(10, 64, 56))
    expected, expected_affine = in_ras(segment(case) / "mask.nii.gz")
    assert expected.any()
    for number, orientation in enumerate(ORIENTATIONS):
        (folder := tmp_path / f"stored/{number}").mkdir(parents=True)
        # Each sequence is stored another way, too.
        for step, name in enumerate(SEQUENCES):
            turned = ORIENTATIONS[(number + 7 * step) % 48] if step else orientation
            nib.save(nib.load(case / f"{name}.nii.gz").as_reoriented(turned), folder / f"{name}.nii")
    assert nasoseg("segment", tmp_path / "stored", "-o", tmp_path / "all", "--jobs", 1).status == 0
    for number in range(48):
        path = tmp_path / f"all/{number}/mask.nii.gz"
        np.testing.assert_array_equal(nib.load(path).affine, nib.load(tmp_path / f"stored/{number}/T1CE.nii").affine)
        voxels, affine = in_ras(path)
        np.testing.assert_array_equal(voxels, expected)
        np.testing.assert_allclose(affine, expected_affine, atol=1e-3)


def test_intensities_ten_times_larger_give_the_same_mask(segment, case):
    expected = mask(segment(case)).voxels
    for name in SEQUENCES:
        image = nib.load(case / f"{name}.nii.gz")
        scaled = nib.Nifti1Image(image.get_fdata() * 10, None, image.header, dtype=np.float32)
        nib.save(scaled, case / f"{name}.nii.gz")
    np.testing.assert_array_equal(mask(segment(case)).voxels, expected)


@pytest.mark.parametrize("absent", [names for count in (1, 2) for names in combinations(SEQUENCES, count)])
def test_one_model_serves_any_subset_of_sequences(segment, case, absent):
    for name in absent:
        (case / f"{name}.nii.gz").unlink()
    output = segment(case)
    assert dice_with_label(output, case) > 0.6
    assert result(output)["reference"] == next(name for name in ("T1CE", "T2", "T1") if name not in absent)
    assert "missing-sequence" in flags(output)


def test_a_sequence_that_moved_is_brought_back_and_reported(segment, case):
    still, scan = segment(case), read_nifti(case / "T2.nii.gz")
    write_nifti(case / "T2.nii.gz", moved(scan, nib.affines.from_matvec(np.eye(3), (6, 0, 0)), None), mark=Mark.PHANTOM)
    output = segment(case)
    assert result(output)["series"]["T2"]["shift_mm"] == pytest.approx(6, abs=1)
    assert flags(output) - flags(still) == {"large-shift"}
    assert dice(mask(output).voxels, mask(still).voxels) > 0.95


@pytest.mark.parametrize("registration", [True, False])
def test_the_contour_goes_onto_the_planning_ct(segment, tmp_path, registration):
    phantom = make_phantom(5, lesion=True)
    write_dicom_case(tmp_path / "mr", phantom)
    write_planning_ct(tmp_path / "ct", ct := make_planning_ct(phantom), registration=registration)
    output = segment(tmp_path / "mr", "--planning-ct", tmp_path / "ct")
    roi = list_rois(output / "rtstruct.dcm")[0]
    on_ct = read_roi(roi, stack_of(roi, discover(tmp_path / "ct").stacks)).mask
    centres = [
        one.grid.to_patient(np.argwhere(one.voxels).mean(0)) for one in (on_ct, moved(mask(output), ct.transform, None))
    ]
    assert np.linalg.norm(centres[0] - centres[1]) < 1.5
    assert (output / "rtstruct-fusion.png").exists() == ("rtstruct" in flags(output)) == (not registration)
    (route,) = routes_between(ct.mr_frame, ct.volume.grid.frame, [output / "registration.dcm"], own=True)
    assert np.allclose(route.transform, ct.transform, atol=1)


def test_a_given_box_confines_the_mask(segment, case):
    whole = segment(case)
    (i, j, k), (_, j_stop, k_stop) = result(whole)["box"].values()
    middle = int(np.argwhere(mask(whole).voxels)[:, 2].mean())
    half = mask(segment(case, "--box", f"{i}:{middle},{j}:{j_stop},{k}:{k_stop}")).voxels
    assert half.any() and not half[..., middle + 1 :].any()


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_gpu_draws_the_cpus_mask(segment, case, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"there is no {device} device here")
    assert dice(*(mask(segment(case, "--device", name)).voxels for name in ("cpu", device))) >= 0.99


def test_a_gpus_precision_and_batches_on_the_cpu_draw_the_same_mask(segment, case, monkeypatch):
    expected = mask(segment(case, "--device", "cpu")).voxels
    monkeypatch.setattr(torch_runtime, "inference_precision", lambda device: torch.float16)
    monkeypatch.setitem(torch_runtime._BATCH_PIXELS, "cpu", torch_runtime._BATCH_PIXELS["cuda"])
    monkeypatch.setattr(NetworkStage, "runtime", property(lambda stage: torch_runtime.TorchRuntime(stage.network)))
    assert dice(mask(segment(case, "--device", "cpu")).voxels, expected) >= 0.99


def test_a_real_scan_gets_the_demonstration_model_only_by_name_and_marked(nasoseg, segment, tmp_path):
    write_phantom(case := tmp_path / "real", 1, mark=None)
    outcome = nasoseg("segment", case, "-o", tmp_path / "refused")
    assert outcome.status == 1 and "nasoseg train" in outcome.err
    output = segment(case, "--model", "demo")
    assert read_header(output / "mask.nii.gz").mark == Mark.DEMONSTRATION
    assert result(output)["model"]["demonstration"] and "demonstration" in flags(output)


def test_a_real_head_is_never_a_confident_contour_of_a_model_that_saw_none(segment, real_data):
    output = segment(real_data / "dicom/philips-head-sagittal", "--model", "demo")
    assert result(output)["status"] == "empty" or flags(output) & {"unlike-training-data", "low-confidence"}


def rewritten(change):
    def spoil(case, model):
        image = nib.load(case / "T2.nii.gz")
        nib.save(nib.Nifti1Image(change(np.asarray(image.dataobj)), None, image.header), case / "T2.nii.gz")

    return spoil


def cut(path):
    path.write_bytes(path.read_bytes()[:300])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "sentence"),
    [
        (lambda case, model: cut(case / "T2.nii.gz"), "T2.nii.gz: is truncated"),
        (lambda case, model: [path.unlink() for path in case.iterdir()], "case: holds no"),
        (rewritten(lambda voxels: np.stack([voxels, voxels], -1)), "T2.nii.gz: is a 4-D image"),
        (rewritten(np.zeros_like), "T2.nii.gz: is blank"),
        (lambda case, model: cut(model / "model.json"), "model.json: is damaged"),
        (lambda case, model: flip_a_bit(model / "dcnet.safetensors"), "dcnet.safetensors: is damaged"),
        (lambda case, model: (model / "localiser.safetensors").unlink(), "localiser.safetensors: is missing"),
        (lambda case, model: (case.parent / "out").write_text("mine"), "out: cannot be written"),
    ],
)
def test_bad_input_gets_one_sentence_and_no_partial_result(nasoseg, case, tmp_path, spoil, sentence):
    model = shutil.copytree(bundled_folder("models") / "demo", tmp_path / "model")
    spoil(case, model)
    outcome = nasoseg("segment", case, "-o", tmp_path / "out", "--model", model)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert sentence in outcome.err
    for path in (tmp_path / "out").glob("*/*"):
        assert path.name == "result.json" and result(path.parent)["status"] == "failed"


@pytest.mark.parametrize("options", [["--box", "1:2"], ["--box", "5:1,1:5,1:5"], ["--device", "tpu"]])
def test_wrong_usage_exits_with_2(nasoseg, case, tmp_path, options):
    assert nasoseg("segment", case, "-o", tmp_path / "out", *options).status == 2
