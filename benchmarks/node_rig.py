"""A department on loopback: the node as a process of its own, and dcmtk as scanner and planning system."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

import pydicom
from pydicom.uid import RTStructureSetStorage

from sample_data.generator import Phantom, make_phantom
from sample_data.generator.dicom import mr_header, write_series

SMALL = (8, 64, 56)


@cache
def dcmtk(program: str) -> str | None:
    """By way of dcmdump, as pynetdicom installs programs of its own named storescu, storescp and echoscu."""
    return (known := shutil.which("dcmdump")) and str(Path(known).with_name(program))


def wait_for[Found](condition: Callable[[], Found], limit_s: float = 120) -> Found:
    deadline = time.monotonic() + limit_s
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Nothing came of it in {limit_s} s.")
        time.sleep(0.02)
    return found


@cache
def head(seed: int, shape: tuple[int, int, int] = SMALL) -> Phantom:
    return make_phantom(seed, shape=shape, lesion=True)


def write_study(
    folder: Path, phantom: Phantom, patient: str, frame: str | None = None, **changes: object
) -> list[Path]:
    """A folder a sequence. Another `frame` makes it another study; `changes` are DICOM attributes."""
    for name, volume in phantom.scans.items():
        header = mr_header(
            patient, frame or str(volume.grid.frame), name, fat_suppressed=name in phantom.fat_suppressed
        )
        for keyword, value in changes.items():
            setattr(header, keyword, value)
        write_series(folder / name, volume, header)
    return sorted(folder.glob("*/*.dcm"))


def contours(structure_set: pydicom.Dataset) -> list[list[tuple[str, list[float]]]]:
    """For each ROI, each contour's image and points."""
    return [
        [
            (one.ContourImageSequence[0].ReferencedSOPInstanceUID, list(map(float, one.ContourData)))
            for one in roi.get("ContourSequence", ())
        ]
        for roi in structure_set.ROIContourSequence
    ]


class Port:
    """Bound from first to last, so that no other program can take it while ours is down."""

    def __init__(self) -> None:
        self._held = socket.socket()
        self._held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._held.bind(("127.0.0.1", 0))
        self.number: int = self._held.getsockname()[1]

    def is_open(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.number)):
            return True
        return False

    def close(self) -> None:
        self._held.close()


class _Server:
    title = ""

    def __init__(self) -> None:
        self.port = Port()
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.port.close()

    def stop(self, how: int = signal.SIGKILL) -> int | None:
        process, self.process = self.process, None
        if process:
            process.send_signal(how)
        return process.wait(30) if process else None

    def command(self, program: str, *options: object, caller: str = "MR1") -> list[str]:
        given = dcmtk(program), "-aet", caller, "-aec", self.title, *options, "127.0.0.1", self.port.number
        return list(map(str, given))

    def echo(self, *options: object, caller: str = "MR1") -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.command("echoscu", *options, caller=caller), capture_output=True, text=True)

    def start_storing(self, files: Iterable[Path], *options: object) -> subprocess.Popen[str]:
        command = [*self.command("storescu", "-v", "-R", *options), *map(str, files)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def store(self, files: Sequence[Path], *options: object) -> None:
        log = self.start_storing(files, *options).communicate()[0]
        if acknowledged(log) != list(files):
            raise RuntimeError(log[-2000:])


def acknowledged(log: str) -> list[Path]:
    """The files to which storescu was answered with success."""
    turns = log.split("Sending file: ")[1:]
    return [Path(turn.splitlines()[0]) for turn in turns if "Received Store Response (Success)" in turn]


class PlanningSystem(_Server):
    """storescp, which keeps each object as often as it comes."""

    title = "TPS"

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        folder.mkdir(parents=True)

    def start(self, *options: object) -> Self:
        command = dcmtk("storescp"), "+uf", "-od", self.folder, "-aet", self.title, *options, self.port.number
        self.process = subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL)
        wait_for(self.port.is_open)
        return self

    def received(self, sop_class: str = RTStructureSetStorage) -> list[pydicom.FileDataset]:
        """In the order of arrival. A file that is still being written may be cut short."""
        files = sorted(self.folder.iterdir(), key=lambda path: path.stat().st_mtime_ns)
        datasets = (pydicom.dcmread(path, force=True) for path in files)
        return [one for one in datasets if one.get("SOPClassUID") == sop_class]


class Node(_Server):
    title = "NASOSEG"

    def __init__(self, folder: Path, *destinations: PlanningSystem, preamble: str = "", **settings: object) -> None:
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self.output, self.site_file, self._log_file = folder / "out", folder / "site.toml", folder / "log.txt"
        settings = {"port": self.port.number, "quiet_seconds": 0.4, "min_free_gb": 0} | settings
        settings.setdefault(
            "destinations", [{"title": to.title, "host": "127.0.0.1", "port": to.port.number} for to in destinations]
        )
        self.site_file.write_text("\n".join([preamble, "[node]", *(f"{k} = {_toml(v)}" for k, v in settings.items())]))
        self._log_file.touch()

    def start(self, *options: object, model: object = "demo", wait: bool = True) -> Self:
        starts = self.log.count("with the model")
        arguments = "listen", "--rules", self.site_file, "-o", self.output, "--model", model, *options
        with self._log_file.open("ab") as log:
            command = [sys.executable, "-m", "nasoseg", *map(str, arguments)]
            self.process = process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ)
        wait_for(lambda: not wait or self.log.count("with the model") > starts or process.poll() is not None)
        if process.poll() is not None:
            raise RuntimeError(self.log)
        return self

    @property
    def log(self) -> str:
        return self._log_file.read_text()

    def results(self) -> list[dict[str, Any]]:
        return [json.loads(path.read_text()) for path in sorted(self.output.glob("[!.]*/result.json"))]

    def scans(self) -> list[Path]:
        return list(self.output.glob(".node/received/*/*/*/*.dcm"))

    def is_idle(self) -> bool:
        return not any(self.output.glob(".node/received/*/waiting"))

    def wait_until_sent(self, count: int, limit_s: float = 120) -> None:
        wait_for(lambda: self.log.count("sent the structure set") >= count, limit_s)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(one)}" for key, one in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)
