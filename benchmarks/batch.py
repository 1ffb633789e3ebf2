"""A long batch with bad cases in it: outcomes, seconds a case, memory, and reruns after kill -9.

    python -m benchmarks.batch CASE [--model DIR] [--cases 200] [--bad 20] [--kills 5]
        [--nnunet PYTHON time_nnunet.py LABELLED_CASE]

CASE is a folder with T1, T2 and T1CE as .nii.gz at clinical size. The good cases are hard links to a copy of it.
"""

import argparse
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
import psutil

from nasoseg.outputs.result import RESULT_FILE
from nasoseg.threads import usable_cores

TARGET_SPEED_UP, TARGET_GROWTH, TARGET_PREVIEW_SHARE = 25, 0.10, 0.15
EARLY_CASES, WINDOW_CASES = 20, 10
SAMPLE_EVERY_S = 0.1


def _rewritten(change: Callable[[np.ndarray], np.ndarray]) -> Callable[[Path, Path], None]:
    def spoil(good: Path, bad: Path) -> None:
        image = nib.Nifti1Image.from_filename(good)
        nib.Nifti1Image(change(np.asarray(image.dataobj)), image.affine).to_filename(bad)

    return spoil


def _with_flipped_bit(good: Path, bad: Path) -> None:
    content = bytearray(good.read_bytes())
    content[len(content) // 2] ^= 1
    bad.write_bytes(content)


def _ambiguous(good: Path, bad: Path) -> None:
    for name in ("first_T2.nii.gz", "second_T2.nii.gz"):
        bad.with_name(name).hardlink_to(good)


# Each is given the good T2 and the path of the bad one.
FAULTS: dict[str, Callable[[Path, Path], object]] = {
    "truncated": lambda good, bad: bad.write_bytes(good.read_bytes()[:100_000]),
    "blank": _rewritten(np.zeros_like),
    "text": lambda good, bad: bad.write_text("not an image"),
    "4-D": _rewritten(lambda voxels: np.stack([voxels[::8, ::8]] * 2, -1)),
    "ambiguous": _ambiguous,
    "bit-flip": _with_flipped_bit,
    "no-bytes": lambda good, bad: bad.touch(),
    "complex": _rewritten(lambda voxels: voxels[::8, ::8].astype(np.complex64)),
}


@dataclass(frozen=True)
class Run:
    """`memory_mb` are samples of all its processes together, each with the number of results so far."""

    status: int
    seconds: float
    cpu_seconds: float
    errors: str
    memory_mb: list[tuple[int, float]]

    def memory_before(self, results: int) -> float:
        return statistics.mean(mb for done, mb in self.memory_mb if results - WINDOW_CASES <= done < results)


def make_archive(case: Path, root: Path, count: int, bad_count: int) -> list[str]:
    """The names of the bad cases, which are spread evenly."""
    original = shutil.copytree(case, root.with_name("original"))
    bad_numbers = [(2 * number + 1) * count // (2 * bad_count) for number in range(bad_count)]
    faults = {number: list(FAULTS)[turn % len(FAULTS)] for turn, number in enumerate(bad_numbers)}
    for number in range(count):
        (folder := root / f"patient{number:03}").mkdir(parents=True)
        for file in original.glob("T*.nii.gz"):
            if number in faults and file.name == "T2.nii.gz":
                FAULTS[faults[number]](file, folder / file.name)
            else:
                (folder / file.name).hardlink_to(file)
    return [f"patient{number:03}" for number in faults]


def run_to_end(command: list[str]) -> Run:
    lines: list[str] = []
    samples = []
    before, start = os.times(), time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        errors: list[str] = []
        readers = [
            threading.Thread(target=found.extend, args=(stream,))
            for found, stream in ((lines, process.stdout), (errors, process.stderr))
        ]
        for reader in readers:
            reader.start()
        while readers[0].is_alive():
            with suppress(psutil.Error):
                samples.append((len(lines), sum(one.memory_info().rss for one in (process, *process.children())) / 1e6))
            readers[0].join(SAMPLE_EVERY_S)
        readers[1].join()
        status = process.wait()
    assert status is not None, "psutil knows the status of a child"
    seconds, after = time.perf_counter() - start, os.times()
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return Run(status, seconds, cpu_seconds, "".join(errors), samples)


def kill_after(command: list[str], seconds: float, *, whole_group: bool) -> bool:
    """Whether it was still running."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True) as run:
        with suppress(subprocess.TimeoutExpired):
            run.wait(seconds)
            return False
        (os.killpg if whole_group else os.kill)(run.pid, signal.SIGKILL)
        return True


def outputs_of(output: Path) -> dict[Path, object]:
    """Every file and folder, but for the timings and the summary that quotes them."""
    found: dict[Path, object] = {}
    for path in output.rglob("*"):
        if path.name == RESULT_FILE:
            found[path.relative_to(output)] = json.loads(path.read_bytes()) | {"seconds": None}
        else:
            found[path.relative_to(output)] = path.read_bytes() if path.is_file() and path.parent != output else None
    return found


def nnunet_seconds_a_case(python: str, script: str, case: str, count: int, work: Path) -> float:
    command = [python, script, case, str(work), "2d", str(count)]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1]) / count


def report_run(run: Run, output: Path, count: int, bad: list[str]) -> float:
    """Returns the seconds for each good case, with the start and the bad cases counted in."""
    records = [json.loads(path.read_bytes()) for path in output.glob(f"*/{RESULT_FILE}")]
    done = [record for record in records if record["status"] != "failed"]
    named = [record for record in records if record["case"] in bad and record["case"] in (record["error"] or "")]
    told = sum(record["error"] in run.errors for record in named)
    print(f"results: {len(done)} (target {count - len(bad)}), {sum(one['status'] == 'ok' for one in done)} not empty")
    print(f"named failures: {told} (target {len(bad)}); exit status {run.status} (target {int(bool(bad))})")
    print(f"seconds a good case: {run.seconds / len(done):.2f} ({run.cpu_seconds / len(done):.2f} of CPU)")
    preview_s = sum(record["seconds"]["preview"] for record in done)
    share = preview_s / (sum(sum(record["seconds"].values()) for record in done) - preview_s)
    print(f"the preview adds: {share:.1%} (target at most {TARGET_PREVIEW_SHARE:.0%})")
    # Workers leave during the last cases, which would flatter the figure.
    last = len(done) - usable_cores()
    if last > EARLY_CASES:
        early, late = run.memory_before(EARLY_CASES), run.memory_before(last)
        print(
            f"memory of all processes, mean over {WINDOW_CASES} cases: {early:.0f} MB at {EARLY_CASES}, "
            f"{late:.0f} MB at the end, {late / early - 1:+.1%} (target within {TARGET_GROWTH:.0%}); "
            f"peak {max(mb for _, mb in run.memory_mb):.0f} MB"
        )
    return run.seconds / len(done)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("--model", default="demo")
    for option, default in (("--cases", 200), ("--bad", 20), ("--kills", 5), ("--nnunet-cases", 5), ("--seed", 0)):
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--nnunet", nargs=3, metavar=("PYTHON", "SCRIPT", "LABELLED_CASE"))
    options = parser.parse_args()
    with TemporaryDirectory() as temporary:
        root, calm, disturbed = (Path(temporary, name) for name in ("patients", "calm", "disturbed"))
        bad = make_archive(options.case, root, options.cases, options.bad)
        command = [sys.executable, "-m", "nasoseg", "segment", str(root), "--model", options.model, "-o"]
        run = run_to_end([*command, str(calm)])
        ours_s = report_run(run, calm, options.cases, bad)
        print(f"a rerun, which tries only the bad cases: {run_to_end([*command, str(calm)]).seconds:.1f} s")
        if options.nnunet:
            python, script, case = options.nnunet
            theirs_s = nnunet_seconds_a_case(python, script, case, options.nnunet_cases, Path(temporary, "nnunet"))
            print(f"nnU-Net 2d: {theirs_s:.1f} s a case, {theirs_s / ours_s:.1f}× ours (target {TARGET_SPEED_UP}×)")
        if options.kills:
            chance, span_s = random.Random(options.seed), 1.5 * run.seconds / options.kills
            kills = sum(
                kill_after([*command, str(disturbed)], chance.uniform(0, span_s), whole_group=turn % 2 == 1)
                for turn in range(options.kills)
            )
            kept = len(list(disturbed.glob("*/mask.nii.gz")))
            run_to_end([*command, str(disturbed)])
            expected, found = outputs_of(calm), outputs_of(disturbed)
            differing = sum(expected.get(path, "absent") != found.get(path, "absent") for path in {*expected, *found})
            print(f"{kills} kills left {kept} results; rerun: {differing} of {len(expected)} paths differ (target 0)")


if __name__ == "__main__":
    main()
