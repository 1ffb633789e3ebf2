import re
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import nasoseg
from tests.conftest import ROOT
from tests.support.orientations import ORIENTATIONS

STATE = """
import gc, logging, os, sys, tempfile, warnings
import numpy, nibabel, pydicom, threadpoolctl, PIL.Image
def state():
    blas = [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if "numpy" in pool["filepath"]]
    variables = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    levels = logging.getLogger("nibabel.global").level
    return list(warnings.filters), variables, gc.get_threshold(), tempfile.gettempdir(), blas, levels
before = state()
import nasoseg
nasoseg.segment(nasoseg.read_case(sys.argv[1])).save(sys.argv[2])
assert state() == before and "torch" not in sys.modules
"""


def test_the_library_leaves_the_process_as_it_was(sample_data, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    subprocess.run([sys.executable, "-c", STATE, sample_data / "dicom/phantom001", tmp_path / "001"], check=True)


def test_the_examples_of_the_page_run(sample_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample_data").symlink_to(sample_data)
    page, names = (ROOT / "docs/api.md").read_text("utf-8"), {}
    for example in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(example, names)
    assert (tmp_path / "out/001/rtstruct.dcm").exists()
    assert [name for name in nasoseg.__all__ if not re.search(rf"`{name}\b", page) or not getattr(nasoseg, name)] == []


def test_images_and_arrays_give_the_mask_of_their_files_in_their_own_axes(sample_data, tmp_path):
    turned = nib.load(sample_data / "nifti/phantom003/T1CE.nii.gz").as_reoriented(ORIENTATIONS[29])
    nib.save(turned, path := tmp_path / "T1CE.nii.gz")
    model = nasoseg.load_model("demo")
    model.segment(nasoseg.read_case(t1ce=path)).save(tmp_path / "out")
    saved = nib.load(tmp_path / "out/mask.nii.gz")
    for given in (
        {"t1ce": turned},
        {"t1ce": sitk.ReadImage(path)},
        {"t1ce": turned.get_fdata(), "affine": turned.affine},
    ):
        found = model.segment(nasoseg.Case.from_arrays(**given)).structures["GTVp"]
        assert found.mask.any() and np.array_equal(found.mask, saved.get_fdata())
        np.testing.assert_allclose(found.affine, saved.affine, atol=1e-3)


def test_a_bare_array_is_refused():
    with pytest.raises(nasoseg.UserError, match="left and right are unknown"):
        nasoseg.Case.from_arrays(t2=np.ones((9, 9, 9)))


def test_a_case_from_a_zip_is_saved_with_its_rtstruct_but_not_over_another_patient(sample_data, tmp_path):
    case = nasoseg.read_case(shutil.make_archive(tmp_path / "001", "zip", sample_data / "dicom/phantom001"))
    assert "rtstruct.dcm" in nasoseg.segment(case).save(tmp_path / "out").sha256
    with pytest.raises(nasoseg.UserError, match="another patient"):
        nasoseg.segment(nasoseg.read_case(sample_data / "dicom/phantom002")).save(tmp_path / "out", overwrite=True)


def test_the_library_names_no_option_of_the_command_line():
    sources = [path for path in (ROOT / "nasoseg").rglob("*.py") if "cli" not in path.parts]
    assert [path.name for path in sources if re.search(r" --[a-z]", path.read_text("utf-8"))] == []
