import json
import os
import shutil
import subprocess
import sys

import pytest

from nasoseg.bundled import bundled_folder
from nasoseg.inference import segment as pipeline
from tests.support.batches import case_folders, contents, patient, record, truncate
from tests.support.training import write_phantom


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def segment(nasoseg, out):
    return lambda *arguments: nasoseg("segment", *arguments, "-o", out)


@pytest.fixture
def done(segment, tmp_path):
    folder = patient(tmp_path / "north/007")
    assert segment(folder).status == 0
    return folder


def test_a_rerun_from_elsewhere_skips_without_importing_torch(done, out):
    before = contents(out / "007")
    os.utime(done / "T1.nii.gz", (0, 0))
    command = [sys.executable, "-X", "importtime", "-m", "nasoseg", "segment", ".", "-o", out]
    rerun = subprocess.run(command, cwd=done, capture_output=True, text=True, check=True)
    assert "skipped" in rerun.stdout and "numpy" in rerun.stderr and " torch" not in rerun.stderr
    assert contents(out / "007") == before


@pytest.mark.parametrize("options", [["--probability"], ["--t1", "none"], ["--reference", "T2"], ["--overwrite"]])
def test_other_options_redo_the_case(segment, done, out, options):
    assert "skipped" not in segment(done, *options).out
    assert ("skipped" in segment(done).out) == (options == ["--overwrite"])
    assert sorted(name for name in contents(out / "007") if "earlier" not in name) == [
        "mask.nii.gz",
        "preview.png",
        "result.json",
        "structures/GTVn.nii.gz",
        "structures/GTVp.nii.gz",
        "viewer.html",
    ]


def test_another_scan_or_model_or_a_lost_output_redoes_the_case(segment, done, out, tmp_path):
    model = shutil.copytree(bundled_folder("models") / "demo", tmp_path / "model")
    assert "skipped" in segment(done, "--model", model).out
    manifest = json.loads((model / "model.json").read_text())
    manifest["recipe"]["postprocessing"]["threshold"] = 0.61
    changes = (
        lambda: (model / "model.json").write_text(json.dumps(manifest)),
        lambda: patient(done, 2),
        (out / "007/preview.png").unlink,
    )
    for change in changes:
        change()
        rerun = segment(done, "--model", model)
        assert rerun.status == 0 and "skipped" not in rerun.out
    assert case_folders(out) == ["007"]


def test_an_edited_mask_is_replaced_only_when_asked(segment, done, out):
    (mask := out / "007/mask.nii.gz").write_text("edited")
    before = contents(out / "007")
    same, other = segment(done), segment(done, "--probability")
    assert same.status == 0 and "mask.nii.gz edited since" in same.out
    assert other.status == 1 and "--overwrite" in other.err
    assert contents(out / "007") == before

    patient(done, 2)
    assert [segment(done).status for _ in range(2)] == [1, 1]
    assert mask.read_text() == "edited" and "input has changed" in record(out / "007")["error"]
    assert segment(done, "--overwrite").status == 0 and mask.read_bytes() != b"edited"
    assert (out / "007/mask-edited-1.nii.gz").read_text() == "edited"


@pytest.mark.parametrize("name", ["007/mask.nii.gz", "007/result.json", "007", "summary.csv", "index.html"])
def test_a_file_that_we_did_not_write_is_kept(segment, tmp_path, out, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("mine")
    outcome = segment(patient(tmp_path / "007"))
    assert outcome.status == 1 and str(out / name) in outcome.err
    assert (out / name).read_text() == "mine"
    if name.startswith("007"):
        assert segment(tmp_path / "007", "--overwrite").status == 1 and (out / name).read_text() == "mine"


@pytest.mark.parametrize("damage", ["nifti", "slice", "all slices", "zip", "zip in a tree"])
def test_a_failed_rerun_outdates_the_old_result_until_the_input_is_mended(segment, tmp_path, out, damage):
    source = patient(tmp_path / "007", dicom="slice" in damage)
    files = sorted(source.glob("SE*/*")) or [source / "T2.nii.gz"]
    if "zip" in damage:
        shutil.make_archive(tmp_path / "patients/007", "zip", source)
        files = [tmp_path / "patients/007.zip"]
        source = files[0] if damage == "zip" else files[0].parent
    assert segment(source).status == 0
    mask, whole = (out / "007/mask.nii.gz").read_bytes(), {file: file.read_bytes() for file in files}
    for file in files if damage == "all slices" else files[:1]:
        file.write_bytes(whole[file][: 140 if damage == "all slices" else -500])
    assert [segment(source).status for _ in range(2)] == [1, 1]
    assert case_folders(out) == ["007"] and record(out / "007")["status"] == "failed"
    assert all(name.startswith("outdated-") or name.endswith("result.json") for name in contents(out / "007"))
    assert (out / "007/outdated-mask.nii.gz").read_bytes() == mask
    for file, content in whole.items():
        file.write_bytes(content)
    assert segment(source).status == 0
    assert (out / "007/mask.nii.gz").read_bytes() == mask and not list(out.glob("*/outdated-*"))
    assert (out / "007/earlier-1-mask.nii.gz").read_bytes() == mask and not list(out.glob("*/earlier-2-*"))


@pytest.mark.parametrize("kind", ["nifti", "dicom", "zip"])
def test_namesakes_keep_their_own_folders_across_runs(segment, tmp_path, out, kind):
    north, south = (patient(tmp_path / f"sites/{n}/007", n, dicom=kind == "dicom") for n in (1, 2))
    if kind == "zip":
        north, south = (tmp_path / shutil.make_archive(folder, "zip", folder) for folder in (north, south))
    segment(north)
    before = contents(out / "007")
    assert segment(south).out.startswith(f"{out / '007-2'}:")
    assert segment(south).out.startswith(f"{out / '007-2'}:")
    assert any("also named 007" in flag["message"] for flag in record(out / "007-2")["flags"])
    assert segment(north, south).out.count("skipped") == 2
    assert case_folders(out) == ["007", "007-2"] and contents(out / "007") == before


def test_a_damaged_namesake_does_not_outdate_another_patient(segment, done, tmp_path, out):
    before = contents(out / "007")
    truncate(patient(tmp_path / "south/007") / "T2.nii.gz")
    assert segment(tmp_path / "south").status == 1
    assert contents(out / "007") == before and record(out / "007-2")["status"] == "failed"


def test_two_patients_files_in_one_folder_do_not_share_an_output(segment, tmp_path, out):
    (flat := tmp_path / "flat").mkdir()
    for seed in (1, 2):
        file = (patient(tmp_path / str(seed), seed) / "T1CE.nii.gz").rename(flat / f"scan{seed}.nii.gz")
        assert segment("--t1ce", file).status == 0
    assert case_folders(out) == ["flat", "flat-2"]


def test_a_moved_input_is_still_done(segment, done, tmp_path):
    assert "skipped" in segment(done.parent.rename(tmp_path / "moved")).out


def test_real_scans_with_no_model_are_refused_from_their_headers(segment, tmp_path, out):
    for name in "12":
        write_phantom(tmp_path / "real" / name, 1, mark=None, shape=(8, 64, 56))
        truncate(tmp_path / "real" / name / "T1CE.nii.gz")  # reading would find this first
    outcome = segment(tmp_path / "real")
    assert outcome.status == 1 and outcome.err.count("--hint") == 2


def test_an_unexpected_exception_fails_the_case_without_quoting_it(segment, tmp_path, out, monkeypatch):
    def fault(*_):
        raise KeyError("Doe^Jane")

    monkeypatch.setattr(pipeline, "align_case", fault)
    outcome = segment(patient(tmp_path / "007"))
    assert outcome.status == 1 and "007: met a fault in nasoseg (KeyError" in outcome.err
    assert "Doe" not in outcome.err + record(out / "007")["error"]


def rewrite(folder, **origin):
    result = record(folder)
    (folder / "result.json").write_text(json.dumps(result | {"origin": result["origin"] | origin}))


def test_a_completed_contour_is_kept_but_not_called_done_on_other_scans(segment, done, out):
    rewrite(out / "007", settings="")
    before = contents(out / "007")
    assert "skipped" in segment(done, "--reference", "T2").out
    assert [segment(done, "--t1", name).status for name in ("none", "absent.nii")] == [1, 1]
    assert contents(out / "007") == before
    patient(done, 2)
    for outcome in (segment(done), segment(done)):
        assert outcome.status == 1 and "completed on other scans" in outcome.err
    after = contents(out / "007")
    assert record(out / "007")["status"] == "failed"
    assert (after["mask.nii.gz"], after["earlier-1-result.json"]) == (before["mask.nii.gz"], before["result.json"])


def test_a_hinted_contour_outlasts_automatic_runs_until_its_scans_change(segment, tmp_path, out):
    write_phantom(folder := tmp_path / "007", 1, mark=None, shape=(8, 64, 56))
    assert segment(folder, "--hint", "label.nii.gz").status == 0
    before = contents(out / "007")
    for options in ([], ["--model", "demo", "--t1", "none"]):
        assert "semi-automatic" in (said := segment(folder, *options).out) and "skipped" in said
    assert ",semi-automatic," in (out / "summary.csv").read_text("utf-8")
    assert ">semi-automatic<" in (out / "index.html").read_text("utf-8")
    assert segment(folder, "--hint", out / "007/mask.nii.gz", "--overwrite").status == 1
    assert contents(out / "007") == before
    assert "skipped" not in segment(patient(folder, 2)).out and record(out / "007")["algorithm"] == "automatic"


@pytest.mark.parametrize("names_its_study", [True, False])
def test_the_next_patient_at_a_path_gets_a_folder_of_their_own(segment, tmp_path, out, names_its_study):
    def insert(seed):
        shutil.rmtree(tmp_path / "cdrom", ignore_errors=True)
        return patient(tmp_path / "cdrom", seed, dicom=True)

    segment(insert(1))
    if not names_its_study:
        rewrite(out / "cdrom", places=[one for one in record(out / "cdrom")["origin"]["places"] if ":" not in one])
    before = contents(out / "cdrom")
    truncate(next(insert(2).glob("SE*/*")))
    assert segment(tmp_path / "cdrom").status == 1
    assert segment(insert(2), "--overwrite").out.startswith(f"{out / 'cdrom-2'}:")
    assert "skipped" in segment(insert(1)).out
    assert case_folders(out) == ["cdrom", "cdrom-2"] and contents(out / "cdrom") == before


def test_a_study_keeps_its_folder_wherever_it_lies_and_whatever_lay_there_between(segment, tmp_path, out):
    segment(disc := patient(tmp_path / "cdrom", dicom=True))
    shutil.rmtree(next((copy := shutil.copytree(disc, tmp_path / "copy/cdrom")).glob("SE*")))
    for file in disc.glob("SE*/*"):
        file.write_bytes(file.read_bytes()[:140])
    assert segment(disc).status == 1
    shutil.rmtree(disc)
    assert segment(patient(disc, 2, dicom=True)).out.startswith(f"{out / 'cdrom-2'}:")
    assert segment(copy).out.startswith(f"{out / 'cdrom'}:")


def test_what_a_rerun_replaces_is_kept_unless_it_overwrites(segment, done, out):
    generations = []
    for seed in (2, 3):
        generations.append({name: file for name, file in contents(out / "007").items() if "earlier" not in name})
        assert segment(patient(done, seed)).status == 0
    assert segment(patient(done, 1), "--overwrite").status == 0
    assert {name: file for name, file in contents(out / "007").items() if "earlier" in name} == {
        f"earlier-{number}-{name}": file for number, files in enumerate(generations, 1) for name, file in files.items()
    }


def test_a_scan_with_an_outputs_name_survives_beside_the_outputs(nasoseg, tmp_path):
    folder = patient(tmp_path / "pts/007")
    scan = (folder / "T1CE.nii.gz").rename(folder / "image.nii.gz")
    before = contents(folder)
    for options, status in (([], 0), (["--overwrite"], 0), (["--overwrite", "--t2", "absent.nii"], 1)):
        assert nasoseg("segment", "--t1ce", scan, "-o", folder.parent, *options).status == status
        assert before.items() <= contents(folder).items() and "image.nii.gz" not in record(folder)["sha256"]


@pytest.mark.parametrize("obstacle", ["edited summary", "interruption"])
def test_a_run_that_ends_early_still_withdraws_the_results_of_changed_scans(segment, done, out, monkeypatch, obstacle):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "align_case", stop)
    if obstacle == "edited summary":
        (out / "summary.csv").write_text("mine")
    assert segment(done, "--t1", "none").status and record(out / "007")["status"] == "ok"
    assert segment(patient(done, 2)).status and record(out / "007")["status"] == "failed"
