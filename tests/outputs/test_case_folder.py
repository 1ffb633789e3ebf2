from itertools import count
from pathlib import Path

import pytest

from nasoseg import complete_into, segment_all
from nasoseg.batch import job
from nasoseg.errors import UserError
from nasoseg.inference.segment import find_tumour
from nasoseg.outputs.case_folder import Replacing, check_replaceable, settle
from nasoseg.outputs.result import Result, checksums_in, read_result
from tests.support.batches import contents, patient


def test_a_mask_edited_while_the_case_runs_is_kept(tmp_path, monkeypatch):
    folder, mask = patient(tmp_path / "007"), tmp_path / "out/007/mask.nii.gz"
    segment_all(folder, tmp_path / "out")
    monkeypatch.setattr(job, "find_tumour", lambda *given: mask.write_text("edited") and find_tumour(*given))
    assert "was edited" in segment_all(folder, tmp_path / "out", probability=True)[0].result.error
    assert mask.read_text() == "edited"


def test_a_namesake_gets_a_folder_of_its_own(tmp_path):
    names = [
        segment_all(patient(tmp_path / site / "007", seed), tmp_path / "out")[0].result.case
        for site, seed in (("north", 1), ("south", 2), ("south", 2), ("north", 1))
    ]
    assert names == ["007", "007-2", "007-2", "007"]


def test_a_refused_drawing_withdraws_a_result_only_if_its_scans_changed(tmp_path):
    segment_all(folder := patient(tmp_path / "007"), tmp_path / "out")
    for seed, status in ((1, "ok"), (2, "failed")):
        with pytest.raises(UserError, match="is not a file"):
            complete_into(patient(folder, seed), tmp_path / "drawn.nii", tmp_path / "out")
        assert read_result(tmp_path / "out/007").status == status


class Killed(BaseException):
    pass


def attempt(tmp_path, folder, status, text, names=("mask.nii.gz", "preview.png", "structures/GTVp.nii.gz")):
    (staged := tmp_path / f"staged-{folder.name}-{text}").mkdir()
    for name in names if status == "ok" else ():
        (staged / name).parent.mkdir(exist_ok=True)
        (staged / name).write_text(text)
    return settle(staged, folder, Result(case="007", status=status), Replacing())


@pytest.mark.parametrize("status", ["ok", "failed"])
def test_a_kill_at_any_step_leaves_a_true_record_and_a_rerun_mends_it(tmp_path, monkeypatch, status):
    attempt(tmp_path, undisturbed := tmp_path / "undisturbed", "ok", "last")

    def dying(step, steps, fatal):
        def run(*arguments):
            if next(steps) == fatal:
                raise Killed
            return step(*arguments)

        return run

    for fatal in count():
        folder, steps = tmp_path / str(fatal), count()
        attempt(tmp_path, folder, "ok", "old", ("mask.nii.gz", "preview.png", "structures/GTVn.nii.gz"))
        with monkeypatch.context() as patch:
            for name in ("replace", "rename", "unlink", "write_bytes"):
                patch.setattr(Path, name, dying(getattr(Path, name), steps, fatal))
            try:
                attempt(tmp_path, folder, status, "new")
                break
            except Killed:
                pass
        left = read_result(folder)
        assert left.status == "failed" or left.sha256 == checksums_in(folder)
        assert len({(folder / name).read_text() for name in checksums_in(folder)}) <= 1
        check_replaceable(folder, Replacing())
        attempt(tmp_path, folder, "ok", "last")
        kept = {name: content for name, content in contents(folder).items() if name.startswith("earlier-")}
        assert contents(folder) == contents(undisturbed) | kept
        assert list(kept.values()).count(b"old") == 3
    assert fatal > 5
