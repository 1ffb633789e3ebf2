"""Small patients, and the command line as a process of its own."""

import json
import subprocess
import sys
import time
from functools import cache

from sample_data.generator import make_phantom
from sample_data.generator.cases import write_dicom_case, write_nifti_case


@cache
def small_phantom(seed):
    return make_phantom(seed, shape=(8, 64, 56), lesion=True)


def patient(folder, seed=1, *, dicom=False):
    if dicom:
        write_dicom_case(folder, small_phantom(seed), f"{seed:03}")
    else:
        write_nifti_case(folder, small_phantom(seed))
    return folder


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def record(folder):
    return json.loads((folder / "result.json").read_text("utf-8"))


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def case_folders(output):
    return sorted(path.name for path in output.iterdir() if path.is_dir())


def start(*arguments, **options):
    command = [sys.executable, "-m", "nasoseg", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, limit_s=120):
    deadline = time.monotonic() + limit_s
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found
