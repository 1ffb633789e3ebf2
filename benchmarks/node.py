"""The DICOM node against dcmtk on loopback. Each part prints its figures and targets; a miss gives exit status 1.

    python -m benchmarks.node [crowd] [kills] [strangers] [speed] [memory] [--patients 50] [--kills 12] [--studies 500]

`speed` uses a phantom of clinical size, and the rest coarse ones. With no part named, all run at a small size.
"""

import argparse
import os
import random
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pydicom
from scipy import ndimage

from benchmarks.node_rig import Node, PlanningSystem, acknowledged, contours, head, wait_for, write_study
from nasoseg.grid import Grid, Volume
from sample_data.generator import Phantom
from sample_data.generator.dicom import uid_from

SENDERS = 4


@dataclass(frozen=True)
class Finding:
    text: str
    is_met: bool


def _segment(scans: Path, output: Path, *options: object) -> float:
    started = time.perf_counter()
    command = sys.executable, "-m", "nasoseg", "segment", scans, "-o", output, *options
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - started


def _cohort(folder: Path, patients: int) -> list[Path]:
    return [file for one in range(patients) for file in write_study(folder / f"p{one:03}", head(one), f"{one:03}")]


def crowd(folder: Path, patients: int = 50, quiet_s: float = 5) -> Iterator[Finding]:
    """All patients' images, shuffled and dealt to four senders."""
    files = _cohort(folder / "scans", patients)
    random.Random(0).shuffle(files)
    with PlanningSystem(folder / "tps").start() as tps, Node(folder, tps, quiet_seconds=quiet_s).start() as node:
        with ThreadPoolExecutor(SENDERS) as pool:
            list(pool.map(node.store, (files[first::SENDERS] for first in range(SENDERS))))
        wait_for(node.is_idle, 60 + 10 * patients)
        node.wait_until_sent(patients)
        arrived, log = tps.received(), node.log
    _segment(folder / "scans", folder / "by-segment", "--model", "demo", "--jobs", 1)
    expected = {f"PHANTOM{path.parent.name[1:]}": path for path in folder.glob("by-segment/*/rtstruct.dcm")}
    once = sum(count == 1 for count in Counter(one.PatientID for one in arrived).values())
    yield Finding(f"{len(arrived)} structure sets for {patients} patients", len(arrived) == once == patients)
    equal = sum(contours(one) == contours(pydicom.dcmread(expected[one.PatientID])) for one in arrived)
    drawn = sum(bool(contours(one)[0]) for one in arrived)
    text = f"{equal} have the points and images that segment gives for their patient ({drawn} hold a contour)"
    yield Finding(text, equal == patients and drawn > patients / 2)
    reports = [
        subprocess.run(["dciodvfy", str(one.filename)], capture_output=True, text=True).stderr for one in arrived
    ]
    clean = sum("RTStructureSet" in report and "Error" not in report for report in reports)
    yield Finding(f"{clean} are clean by dciodvfy", clean == patients)
    yield Finding(f"the log names a patient {log.count('PHANTOM')} times", "PHANTOM" not in log)


def kills(folder: Path, patients: int = 12, kills: int = 12, seed: int = 0) -> Iterator[Finding]:
    """No file is sent again once it is acknowledged. The destination is down in the first third and once later."""
    chance, files = random.Random(seed), _cohort(folder / "scans", patients)
    unsent, lost = list(files), set()
    with PlanningSystem(folder / "tps") as tps, Node(folder, tps, quiet_seconds=0.3) as node:
        for turn in range(kills):
            if turn < kills / 3 or turn == kills - 2:
                tps.stop()
            elif not tps.process:
                tps.start()
            sender = node.start().start_storing(unsent[: 3 * len(files) // (2 * kills) + 1])
            time.sleep(chance.uniform(0, chance.choice((0.3, 1.5))))
            node.stop()
            done = acknowledged(sender.communicate()[0])
            unsent = [file for file in unsent if file not in done]
            kept = set(map(_content, node.scans()))
            lost |= {file for file in files if file not in unsent and _content(file) not in kept}
        if not tps.process:
            tps.start()
        node.start()
        if unsent:
            node.store(unsent)
        wait_for(node.is_idle, 60 + 10 * patients)
        final = [pydicom.dcmread(path) for path in node.output.glob("*/rtstruct.dcm")]
        uids = {one.SOPInstanceUID for one in final}
        with suppress(TimeoutError):
            wait_for(lambda: uids <= {one.get("SOPInstanceUID") for one in tps.received()}, 30)
        results, arrived = node.results(), tps.received()
    yield Finding(f"{kills} kills lost {len(lost)} of {len(files)} acknowledged images", not lost)
    whole = sum(one["status"] != "failed" and len(one["series"]) == 3 for one in results)
    yield Finding(
        f"{whole} of {patients} studies have a result from all three series", whole == len(results) == patients
    )
    last = {one.PatientID: one.SOPInstanceUID for one in arrived}
    current = sum(last.get(one.PatientID) == one.SOPInstanceUID for one in final)
    yield Finding(
        f"for {current}, it is the last that the destination got ({len(arrived)} in all)", current == patients
    )


def _content(path: Path) -> tuple[str, bytes]:
    dataset = pydicom.dcmread(path)
    return dataset.SOPInstanceUID, dataset.PixelData


def strangers(folder: Path) -> Iterator[Finding]:
    """Callers that the site file does not name, and what other programs send to a wrong port."""
    callers = [{"title": "MR1", "host": "127.0.0.1"}, {"title": "MR2", "host": "127.0.0.2"}]
    junk = [
        b"",
        b"GET / HTTP/1.1\r\n\r\n",
        b"\1\0\xff\xff\xff\xff",
        b"\1\0\0\0\0\x44\0",
        b"\1\0\0\0\0\x44" + bytes(range(68)),
        b"\4\0\0\0\0\2\0\0",
        random.Random(0).randbytes(100_000),
    ]
    files = write_study(folder / "scans", head(0), "000")
    with PlanningSystem(folder / "tps").start() as tps, Node(folder, tps, callers=callers).start() as node:
        answers = [node.echo(caller=title).stderr for title in ("NOBODY", "MR2")]
        rejected = sum("Calling AE Title Not Recognized" in answer for answer in answers)
        yield Finding(f"{rejected} of 2 callers rejected: an unknown title, a known one elsewhere", rejected == 2)
        with ExitStack() as left_open:
            for content in junk * 6:
                connection = left_open.enter_context(socket.create_connection(("127.0.0.1", node.port.number)))
                with suppress(OSError):
                    connection.sendall(content)
            started = time.perf_counter()
            is_answered = not node.echo().returncode
            node.store(files)
            seconds = time.perf_counter() - started
            node.wait_until_sent(1)
            is_answered &= node.stop(signal.SIGTERM) == 128 + signal.SIGTERM
        text = f"beside {6 * len(junk)} open connections with junk, an echo and a study took {seconds:.1f} s"
        yield Finding(text, is_answered and len(tps.received()) == 1 and "Traceback" not in node.log)


def _clinical(seed: int, slices: int, side: int) -> Phantom:
    """The phantom on a finer grid, which is quicker than generating it there."""
    phantom = head(seed, (18, 160, 136))
    zoom = np.divide((slices, side, side), phantom.label.grid.shape)
    affine = phantom.label.grid.affine @ np.diag([*(1 / zoom), 1])
    grid = Grid((slices, side, side), affine, phantom.label.grid.frame)
    scans = {name: Volume(ndimage.zoom(scan.voxels, zoom, order=1), grid) for name, scan in phantom.scans.items()}
    return replace(phantom, scans=scans)


def speed(folder: Path, model: str = "demo", slices: int = 36, side: int = 512, repeats: int = 3) -> Iterator[Finding]:
    phantom, quiet_s = _clinical(0, slices, side), 1
    seconds: dict[str, list[float]] = {"node": [], "storescp": [], "contour": [], "segment": []}
    with (
        PlanningSystem(folder / "tps").start() as tps,
        PlanningSystem(folder / "archive").start() as archive,
        Node(folder, tps, quiet_seconds=quiet_s).start(model=model) as node,
    ):
        for turn in range(repeats):
            files = write_study(scans := folder / f"p{turn}", phantom, str(turn), uid_from(turn))
            for name, receiver in (("storescp", archive), ("node", node)):
                os.sync()  # so that neither pays for what was written before
                started = time.perf_counter()
                receiver.store(files)
                seconds[name].append((stored := time.perf_counter()) - started)
            node.wait_until_sent(turn + 1)
            seconds["contour"].append(time.perf_counter() - stored - quiet_s)
            wait_for(lambda: (node.output / "summary.csv").exists())
            seconds["segment"].append(_segment(scans, folder / f"by-segment{turn}", "--model", model))
    ours, theirs, contour, segment = map(statistics.median, seconds.values())
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    rates = f"{megabytes / ours:.0f} MB/s, storescp {megabytes / theirs:.0f} MB/s"
    yield Finding(f"{len(files)} images, {megabytes:.0f} MB: {rates} (target: at least half)", ours <= 2 * theirs)
    text = (
        f"the contour arrived {contour:.2f} s after the quiet time; segment takes {segment:.2f} s (target: twice that)"
    )
    yield Finding(text, contour <= 2 * segment)


def memory(folder: Path, studies: int = 500) -> Iterator[Finding]:
    """Of the node and its worker together, when idle. Studies go in batches of a tenth."""
    batch, marks = max(studies // 10, 1), []
    with PlanningSystem(folder / "tps").start() as tps, Node(folder, tps, quiet_seconds=0.5).start() as node:
        assert node.process
        parent = psutil.Process(node.process.pid)
        for first in range(0, studies, batch):
            numbers = range(first, min(first + batch, studies))
            sent = [write_study(folder / f"scans/{one}", head(one % 5), str(one), uid_from(one)) for one in numbers]
            started = time.perf_counter()
            for files in sent:
                node.store(files)
            wait_for(node.is_idle, 60 + 10 * batch)
            node.wait_until_sent(numbers.stop)
            seconds = (time.perf_counter() - started) / len(numbers)
            shutil.rmtree(folder / "scans")
            time.sleep(0.5)
            marks.append((sum(one.memory_info().rss for one in (parent, *parent.children())) / 1e6, seconds))
    (early_mb, early_s), (late_mb, late_s) = marks[0], marks[-1]
    text = f"{early_mb:.0f} MB after {batch} studies, {late_mb:.0f} MB after {studies} (target: within 10%)"
    yield Finding(f"{text}; {early_s:.2f} s a study, then {late_s:.2f} s", late_mb <= 1.1 * early_mb)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*")
    for name in ("patients", "kills", "studies", "seed", "slices", "side", "repeats"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--model", default="demo", help="for speed")
    given = parser.parse_args(arguments)

    def size(name: str, full: int, small: int) -> int:
        return getattr(given, name) or (full if given.parts else small)

    parts = {
        "crowd": lambda folder: crowd(folder, size("patients", 50, 4), max(2, size("patients", 50, 4) / 4)),
        "kills": lambda folder: kills(folder, size("patients", 12, 3), size("kills", 12, 3), given.seed or 0),
        "strangers": strangers,
        "speed": lambda folder: speed(
            folder, given.model, size("slices", 36, 18), size("side", 512, 256), size("repeats", 3, 1)
        ),
        "memory": lambda folder: memory(folder, size("studies", 500, 10)),
    }
    if unknown := set(given.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    is_met = True
    for name in given.parts or parts:
        with TemporaryDirectory() as folder:
            for finding in parts[name](Path(folder)):
                print(f"{name}: {finding.text}: {'met' if finding.is_met else 'MISSED'}", flush=True)
                is_met &= finding.is_met
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
