import json
import subprocess
import sys

from tests.support.dicom_series import write_patient, write_series


def test_inspect_shows_the_choice_and_the_reason_but_not_the_patient(nasoseg, tmp_path):
    write_patient(tmp_path / "007", patient="ID-998877", SeriesDescription="[bold]\x1b[2J")
    for options in ([], ["--json"]):
        outcome = nasoseg("inspect", tmp_path / "007", *options)
        assert (outcome.status, outcome.err) == (0, "")
        assert "a contrast agent is recorded" in outcome.out and "[bold]" in outcome.out
        assert not any(text in outcome.out for text in ("Generated", "998877", "19700101", "\x1b"))
    (case,) = json.loads(outcome.out)["cases"]
    assert (case["name"], case["reference"], case["sequences"]) == ("007", "T1CE", {"T1": "1", "T2": "2", "T1CE": "3"})
    assert (case["volumes"][0]["size"], case["volumes"][0]["spacing_mm"]) == ([10, 12, 6], [1, 1, 5])


def test_a_refused_case_still_lists_its_series(nasoseg, tmp_path):
    for number in (4, 9):
        write_series(tmp_path, number=number)
    outcome = nasoseg("inspect", tmp_path, "--json")
    (case,) = json.loads(outcome.out)["cases"]
    assert "--t2 4" in case["refusal"] and [volume["series"] for volume in case["volumes"]] == ["4", "9"]
    assert nasoseg("inspect", tmp_path, "--t2", "4").status == 0


def test_a_damaged_nifti_header_would_be_refused(nasoseg, tmp_path):
    (tmp_path / "T2.nii").write_bytes(b"short")
    assert "T2.nii: is truncated" in nasoseg("inspect", tmp_path).out


def test_an_unknown_reference_is_wrong_usage(nasoseg, tmp_path):
    assert nasoseg("inspect", tmp_path, "--reference", "flair").status == 2


def test_an_empty_folder_gets_one_sentence(nasoseg, tmp_path):
    outcome = nasoseg("inspect", tmp_path)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)


def test_a_damaged_header_causes_no_library_warning(tmp_path):
    path = write_series(tmp_path)[0]
    path.write_bytes(path.read_bytes().replace(b"ISO_IR 100", b"ISO_IR 999")[:-9])
    run = subprocess.run([sys.executable, "-m", "nasoseg", "inspect", tmp_path], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (1, "")
    assert f"{path}: is truncated" in run.stdout
