import csv
import io
from pathlib import Path
from urllib.request import url2pathname

import numpy as np
import pytest
from PIL import Image

from nasoseg import DISCLAIMER, atomic
from nasoseg.errors import UserError
from nasoseg.inference.segmentation import Flag
from nasoseg.outputs.pages.picture import write_preview
from nasoseg.outputs.result import Result, SeriesUsed, StructureFound, write_result
from nasoseg.outputs.summary import check_summary_replaceable, refresh_summary, write_summary
from tests.support.browser import browser, page  # noqa: F401
from tests.support.reviews import AWKWARD_NAMES, lesion_on_the_left

# ruff: noqa: F811 (the fixtures are imported)

DEMO, SHIFT = Flag(code="demonstration", message="Only a demonstration."), Flag(code="large-shift", message="Moved.")


def found(case, confidence=0.9, *flags, **fields):
    usual = {"volume_ml": 5, "seconds": {"read": 1, "write": 0.5}}
    return Result(case=case, status="ok", confidence=confidence, flags=(DEMO, *flags), **usual | fields)


RESULTS = [
    found("p10", 0.95, volume_ml=100),
    found("p9", 0.6, volume_ml=9, series={"T2": SeriesUsed(source="in/p9, series 4.2", alignment="reference")}),
    found("shifted", 0.99, SHIFT, volume_ml=20),
    Result(case="empty", status="empty", volume_ml=0, flags=(DEMO,)),
    Result(case="z", status="failed", error="z: is truncated.", sha256={"preview.png": "", "mask.nii.gz": ""}),
]
BY_URGENCY = ["z", "empty", "shifted", "p9", "p10"]


def table(folder):
    with (folder / "summary.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def opened(page, folder, results):
    write_summary(folder, results)
    page.goto((folder / "index.html").as_uri())


def names(page):
    return page.locator("td.case:visible").all_inner_texts()


def test_failures_come_first_then_flags_that_tell_cases_apart_then_low_confidence(tmp_path):
    write_summary(tmp_path, RESULTS)
    rows = table(tmp_path)
    assert list(rows) == BY_URGENCY
    assert rows["shifted"]["flags"] == "demonstration large-shift"
    assert [rows["p9"][key] for key in ("volume_ml", "T2", "seconds")] == ["9.0", "in/p9, series 4.2", "1.5"]
    assert [rows["z"][key] for key in ("volume_ml", "mask", "notes")] == ["", "", "z: is truncated."]


def test_a_cases_status_does_not_depend_on_the_others(page, tmp_path):
    cases = [found("a", 0.9, SHIFT), found("b", 0.9, SHIFT), found("c")]
    for results, expected in [(cases[:2], ["Flagged"] * 2), (cases[:1], ["Flagged"]), (cases[2:], ["Outlined"])]:
        opened(page, tmp_path, results)
        assert page.locator(".badge").all_inner_texts() == expected
        assert page.inner_text("tbody").count(SHIFT.message) == expected.count("Flagged")


def test_cases_not_reached_and_failures_with_no_folder_are_listed_until_they_get_a_result(tmp_path):
    def save(case, seconds):
        (tmp_path / case).mkdir(exist_ok=True)
        return write_result(tmp_path / case, found(case, seconds={"read": seconds}))

    def listed():
        return {
            case: (row["status"], row["run"], "not reached" in row["notes"]) for case, row in table(tmp_path).items()
        }

    save("old", 1)
    write_summary(tmp_path, [save("done", 1), Result(case="bad", status="failed", error="Bad.")], ["new", "old"])
    expected = {"bad": ("failed", "latest", False), "new": ("not-reached", "latest", True)}
    expected |= {"old": ("ok", "earlier", True), "done": ("ok", "latest", False)}
    assert list(listed().items()) == list(expected.items())
    assert (refresh_summary(tmp_path), listed()) == ({"Failed": 1, "Not reached": 2, "Outlined": 1}, expected)
    save("new", 2), save("old", 2)
    assert refresh_summary(tmp_path) == {"Failed": 1, "Outlined": 3}


def test_each_structure_is_compared_with_the_same_patients_previous_study(page, tmp_path):
    def study(case, patient, day, primary_ml, nodes_ml=None, **fields):
        sizes = {"GTVp": primary_ml} | ({} if nodes_ml is None else {"GTVn": nodes_ml})
        lengths = {"longest_axial_mm": 31.5, "head_to_foot_mm": 20}
        structures = {name: StructureFound(volume_ml=volume_ml, **lengths) for name, volume_ml in sizes.items()}
        status = "ok" if primary_ml else "empty"
        return Result(case=case, status=status, patient=patient, study_date=day, structures=structures, **fields)

    results = [
        study("third", "a", "20240301", 6, 1, study_uid="1.2.30", patient_id="=007"),
        study("first", "a", "20231201", 20),
        study("second", "a", "20240131", 8, 0),
        study("missed", "a", "20240401", 0, 0),
        study("undated", "a", None, 3),
        study("other", "b", "20240215", 50),
        *(study(f"nameless{day}", None, f"2024010{day}", day) for day in (1, 2)),
    ]
    opened(page, tmp_path, results)
    rows = table(tmp_path)
    columns = ("previous_case", "days_since_previous", "GTVp_change_ml", "GTVp_change_percent", "GTVn_change_ml")
    assert {case: [row[key] for key in columns] for case, row in rows.items() if row["previous_case"]} == {
        "second": ["first", "61", "-12.0", "-60.0", ""],
        "third": ["second", "30", "-2.0", "-25.0", "1.0"],
        "missed": ["third", "31", "", "", ""],
    }
    columns = (
        "study_date",
        "study_uid",
        "patient_id",
        "GTVn_volume_ml",
        "GTVp_longest_axial_mm",
        "GTVp_head_to_foot_mm",
    )
    assert [rows["third"][key] for key in columns] == ["2024-03-01", "1.2.30", "'=007", "1.0", "31.5", "20.0"]
    page.fill("nav input", "1.2.30")
    shown = page.inner_text("tbody")
    assert all(part in shown for part in ("=007", "GTVp 6.0 ml", "-25% since 2024-01-31", "GTVn 1.0 ml"))
    write_summary(tmp_path, results[1:])
    assert "patient_id" not in table(tmp_path)["first"]


def test_earlier_cases_are_listed_under_their_folders_names_and_this_run_wins(tmp_path):
    for folder, case in {"renamed": "old", "p9": "p9", ".nasoseg-1": "half written"}.items():
        (tmp_path / folder).mkdir()
        write_result(tmp_path / folder, found(case))
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/result.json").write_text("[]")
    write_summary(tmp_path, [Result(case="p9", status="failed", error="Edited.")])
    listed = [(case, row["status"], row["run"]) for case, row in table(tmp_path).items()]
    assert listed == [("p9", "failed", "latest"), ("renamed", "ok", "earlier")]


def test_the_table_opens_as_text_in_excel(tmp_path):
    failures = [Result(case=name, status="failed", error=f"{name}: bad,\nreally.") for name in AWKWARD_NAMES]
    write_summary(tmp_path, [*failures, found("@sum"), found("bad\udcff")])
    assert (tmp_path / "summary.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    rows = table(tmp_path)
    assert set(rows) == {*AWKWARD_NAMES, "'=1+1", "'@sum", "bad\\udcff"} - {"=1+1"}
    assert not [cell for row in rows.values() for cell in row.values() if cell.startswith(("=", "+", "-", "@"))]


@pytest.mark.parametrize("name", ["summary.csv", "index.html"])
@pytest.mark.parametrize("was_ours", [False, True])
def test_a_users_file_is_refused_before_a_run_and_kept_after_it(tmp_path, name, was_ours):
    path = tmp_path / name
    if was_ours:
        write_summary(tmp_path, RESULTS)
    check_summary_replaceable(tmp_path)
    path.write_bytes(mine := (path.read_bytes() if was_ours else b"") + b"reviewed")
    with pytest.raises(UserError, match=f"{name}.*`overwrite`"):
        check_summary_replaceable(tmp_path)
    write_summary(tmp_path, RESULTS)
    assert [kept.read_bytes() for kept in tmp_path.glob("*-edited-*")] == [mine]
    path.write_bytes(b"again")
    check_summary_replaceable(tmp_path, overwrite=True)
    with pytest.raises(UserError, match="also an input"):
        check_summary_replaceable(tmp_path, [path], overwrite=True)
    write_summary(tmp_path, RESULTS)
    assert [kept.read_bytes() for kept in sorted(tmp_path.glob("*-edited-*"))] == [mine, b"again"]
    check_summary_replaceable(tmp_path)


@pytest.mark.parametrize("writes", range(4))
def test_a_run_that_dies_while_writing_can_be_repeated(tmp_path, monkeypatch, writes):
    write_summary(tmp_path, RESULTS[:2])
    allowed = iter([atomic._write] * writes)
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(atomic, "_write", lambda *arguments: next(allowed)(*arguments))
        write_summary(tmp_path, RESULTS)
    check_summary_replaceable(tmp_path)


def test_the_page_says_what_needs_attention(page, tmp_path):
    opened(page, tmp_path, RESULTS)
    assert names(page) == BY_URGENCY
    assert page.locator(".badge").all_inner_texts() == ["Failed", "Nothing found", "Flagged", "Outlined", "Outlined"]
    assert not page.locator("tr.failed img").count()
    text = page.inner_text("body")
    assert text.count(DEMO.message) == 1
    assert all(part in text for part in (DISCLAIMER, "z: is truncated.", "Moved.", "T2: series 4.2", "9.0 ml", "1.5 s"))


def test_the_page_sorts_and_filters(page, tmp_path):
    opened(page, tmp_path, RESULTS)
    for heading, expected in [
        ("Volume", ["p9", "shifted", "p10", "z", "empty"]),
        ("Volume", ["p10", "shifted", "p9", "z", "empty"]),
        ("Case", ["empty", "p9", "p10", "shifted", "z"]),
        ("Status", BY_URGENCY),
    ]:
        page.click(f"th button:text-is('{heading}')")
        assert names(page) == expected
    page.click("nav .ok")
    assert names(page) == ["p9", "p10"]
    page.click("nav button:has-text('All')")
    page.fill("nav input", "Large-")
    assert (names(page), page.is_visible("#no-match")) == (["shifted"], False)
    page.fill("nav input", "<b>none")
    assert (names(page), page.inner_text("#no-match")) == ([], "No case matches “<b>none”.")


def test_awkward_names_stay_text_and_link_to_their_own_previews(page, tmp_path):
    folders = [name for name in (*AWKWARD_NAMES, "javascript:alert(1)", "a%20b") if "/" not in name]
    write_preview(tmp_path / "one.png", lesion_on_the_left(tmp_path))
    for name in folders:
        (tmp_path / name).mkdir()
        (tmp_path / name / "preview.png").hardlink_to(tmp_path / "one.png")
    text = " ".join(AWKWARD_NAMES)
    fields = {"series": {"T2": SeriesUsed(source=text, alignment="reference")}, "sha256": {"preview.png": ""}}
    results = [found(name, 0.5, Flag(code="input", message=text + name), **fields) for name in folders]
    opened(page, tmp_path, [*results, Result(case=AWKWARD_NAMES[0], status="failed", error=text)])
    assert names(page) == [AWKWARD_NAMES[0], *sorted(folders)]
    assert page.inner_text("tr.failed .flags") == page.get_attribute("td.series p", "title") == text
    paths = page.eval_on_selector_all(".thumbnail", "links => links.map(link => link.pathname)")
    assert [Path(url2pathname(path)) for path in paths] == [tmp_path / name / "preview.png" for name in sorted(folders)]
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")
    for number, expected in enumerate([(0.72, 0.33), (0.5, 0.5)]):
        pixels = np.asarray(Image.open(io.BytesIO(page.locator(".thumbnail span").nth(number).screenshot())), int)
        reddish = np.argwhere(pixels[..., 0] > pixels[..., 1] + 50)
        assert reddish.mean(axis=0)[::-1] / len(pixels) == pytest.approx(expected, abs=0.04)


def test_two_thousand_cases_load_only_the_thumbnails_in_sight(page, tmp_path):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    results = [found(f"p{number}", number / 2000, sha256={"preview.png": ""}) for number in range(2000)]
    for result in results:
        (tmp_path / result.case).mkdir()
        (tmp_path / result.case / "preview.png").touch()
    opened(page, tmp_path, results)
    page.click("th button:text-is('Status')")
    assert (page.inner_text("td.case"), page.locator("td.case").count()) == ("p1999", 2000)
    assert 1 < len(asked) < 200
