"""What the viewer adds to a case, and how long a long list takes to write and to open in Chromium.

    python -m benchmarks.review [--case CASE] [--shape 36 512 512] [--cases 2000]

Without CASE, it outlines a generated patient of that shape with the demonstration model.
"""

import argparse
import os
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import nasoseg
from benchmarks.commands import markdown_table
from benchmarks.every_command_inputs import at_size
from nasoseg.outputs.pages.picture import write_preview
from nasoseg.outputs.pages.review import as_review
from nasoseg.outputs.pages.viewer import write_viewer
from nasoseg.outputs.result import VIEWER_FILE
from nasoseg.outputs.summary import PAGE_FILE, write_summary
from sample_data.generator import make_phantom
from sample_data.generator.cases import write_nifti_case

_REPEATS = 3
Row = tuple[str, str, str]


def seconds_of(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    started = clock()
    work()
    return clock() - started


def cost_of_viewer(case: Path, output: Path) -> list[Row]:
    """In a process that has done a case before, as a batch's workers have. Leaves the result in `output`/0."""
    model = nasoseg.load_model("demo")

    def whole_case() -> None:
        model.segment(nasoseg.read_case(case)).save(output / "0", overwrite=True)

    def viewer_s() -> float:
        write_preview(output / "timed.png", review := as_review(found))
        return seconds_of(lambda: write_viewer(output / "timed.html", review))

    (found := model.segment(nasoseg.read_case(case))).save(output / "0")
    whole, viewer = (
        statistics.median(one() for _ in range(_REPEATS)) for one in (lambda: seconds_of(whole_case), viewer_s)
    )
    return [
        ("A case without its viewer, processor time", f"{whole - viewer:.2f} s", ""),
        ("The viewer adds", f"{1000 * viewer:.0f} ms, {viewer / (whole - viewer):.0%}", "at most 20%"),
        ("The viewer's size", f"{(output / '0' / VIEWER_FILE).stat().st_size / 1e6:.1f} MB", "at most 5 MB"),
    ]


def cost_of_list(output: Path, count: int) -> list[Row]:
    from playwright.sync_api import sync_playwright

    for number in range(1, count):
        shutil.copytree(output / "0", output / str(number), copy_function=os.link)
    written_s = seconds_of(lambda: write_summary(output, []))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)

        def open_list() -> None:
            page.goto((output / PAGE_FILE).as_uri())
            page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")

        def open_viewer() -> None:
            page.click("td.case a >> nth=0")
            page.wait_for_selector("#caption:has-text('slice')")

        list_s, viewer_s = (seconds_of(step, time.perf_counter) for step in (open_list, open_viewer))
    return [
        (f"Writing a list of {count} cases, processor time", f"{written_s:.2f} s", ""),
        ("Opening it", f"{list_s:.2f} s", "2 s for 2,000"),
        ("From a click on a row to its slice", f"{viewer_s:.2f} s", ""),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", type=Path)
    parser.add_argument("--shape", type=int, nargs=3, default=(36, 512, 512), metavar=("SLICES", "ROWS", "COLUMNS"))
    parser.add_argument("--cases", type=int, default=2000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        case, output = arguments.case or Path(name, "case"), Path(name, "out")
        if not arguments.case:
            write_nifti_case(case, at_size(make_phantom(99, lesion=True), tuple(arguments.shape)))
        rows = [*cost_of_viewer(case, output), *cost_of_list(output, arguments.cases)]
    print(markdown_table(("What", "Measured", "Target at clinical size"), rows))


if __name__ == "__main__":
    main()
