"""Our own code beside the library that could do its job: python -m benchmarks.libraries (needs pooch).

Times are the processor's, on a generated clinical-size case. A first use includes the library's import.
"""

import io
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import numpy as np
import pydicom
import SimpleITK as sitk
from scipy import ndimage

from benchmarks.commands import markdown_table
from benchmarks.every_command_inputs import at_size
from nasoseg.datasets.public_npc import _download
from nasoseg.geometry.contours import trace_polygons
from nasoseg.geometry.masks import border
from nasoseg.geometry.orientation import carried, distance_mm, rigid
from nasoseg.geometry.registration import align_sequence
from nasoseg.geometry.resample import blurred_in_plane, moved, resample, respaced
from nasoseg.grid import Array, Volume
from nasoseg.io.dicom.derived import dataset_of
from nasoseg.io.dicom.headers import _TAGS, read_file_headers
from nasoseg.io.dicom.rtstruct import contour_item, encoded_sequence
from sample_data.generator import Phantom, make_phantom
from sample_data.generator.cases import write_dicom_case

Line = tuple[str, str, str]


def milliseconds(work: Callable[[], object]) -> str:
    times = []
    for _ in range(2):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return f"{1000 * min(times):.3g} ms" if min(times) < 1 else f"{min(times):.2f} s"


def import_time(module: str) -> str:
    code = f"import numpy, time; t = time.process_time(); import {module}; print(1000 * (time.process_time() - t))"
    return f"{float(subprocess.check_output([sys.executable, '-c', code])):.0f} ms"


def as_itk(volume: Volume) -> sitk.Image:
    image, grid = sitk.GetImageFromArray(volume.voxels.astype(np.float32)), volume.grid
    image.SetSpacing(grid.spacing_mm[::-1].tolist())
    image.SetDirection((grid.affine[:3, :3] / grid.spacing_mm)[:, ::-1].ravel().tolist())
    image.SetOrigin(grid.affine[:3, 3].tolist())
    return image


def by_itk(moving: Volume, reference: Volume) -> Array:
    method, start = sitk.ImageRegistrationMethod(), sitk.Euler3DTransform()
    start.SetCenter(reference.grid.centre_mm.tolist())
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(0.1, 1)
    method.SetOptimizerAsRegularStepGradientDescent(2, 0.01, 100)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(start)
    method.SetShrinkFactorsPerLevel([2, 1])
    method.SetSmoothingSigmasPerLevel([3, 1.5])
    method.Execute(*(sitk.BinShrink(as_itk(volume), (5, 5, 1)) for volume in (reference, moving)))
    to_moving = np.eye(4)
    to_moving[:3, :3], to_moving[:3, 3] = np.reshape(start.GetMatrix(), (3, 3)), start.TransformPoint((0, 0, 0))
    return np.linalg.inv(to_moving)


def registration(phantom: Phantom) -> Iterator[Line]:
    reference, still = phantom.scans["T1CE"], phantom.scans["T2"]
    points_mm = reference.grid.centre_mm + np.random.default_rng(0).uniform(-50, 50, (99, 3))
    for name, move in {"still": np.eye(4), "moved": rigid((4, -3, 3), (0.05, 0.02, -0.04), points_mm.mean(0))}.items():
        moving, cells = moved(still, move, still.grid.frame), []
        for register in (lambda: align_sequence(moving, reference).transform, lambda: by_itk(moving, reference)):  # noqa: B023
            error_mm = distance_mm(register(), np.linalg.inv(move), carried(move, points_mm))
            cells.append(f"{milliseconds(register)}, {error_mm:.2f} mm off")
        yield f"Registering a {name} pair (SimpleITK)", cells[0], cells[1]


def arrays(phantom: Phantom) -> Iterator[Line]:
    scan, mask = phantom.scans["T2"], phantom.label.voxels[16]
    grid = respaced(scan.grid, (scan.grid.spacing_mm[0], 1, 1))
    zoom, box = np.divide(grid.shape, scan.grid.shape)[1:], scan.voxels[:12, :80, :80].astype(np.float32)

    def by_scipy() -> object:
        return [ndimage.zoom(ndimage.gaussian_filter(plane, 0.7, output=np.float32), zoom) for plane in scan.voxels]

    yield "Import (scipy.ndimage)", "", import_time("scipy.ndimage")
    yield (
        "Cubic resampling to 1 mm (SciPy)",
        milliseconds(lambda: resample(scan, grid, "cubic")),
        milliseconds(by_scipy),
    )
    theirs = milliseconds(lambda: ndimage.gaussian_filter(box, (0, 1, 1)))
    yield "Blurring a box (SciPy)", milliseconds(lambda: blurred_in_plane(box, 1)), theirs
    theirs = milliseconds(lambda: mask & ~ndimage.binary_erosion(mask))
    yield "A slice's border (SciPy)", milliseconds(lambda: border(mask)), theirs


def dicom(phantom: Phantom, folder: Path) -> Iterator[Line]:
    write_dicom_case(folder, phantom)
    files = sorted(folder.rglob("*.dcm"))
    contours = [np.pad(one, ((0, 0), (0, 1))) / 3 for plane in phantom.label.voxels for one in trace_polygons(plane)]

    def by_pydicom() -> object:
        return [[element.value for element in pydicom.dcmread(file, specific_tags=_TAGS)] for file in files]

    def written(*, raw: bool) -> None:
        dataset = pydicom.Dataset()
        if raw:
            dataset.add(encoded_sequence("ContourSequence", [contour_item(points, None) for points in contours]))
        else:
            dataset.ContourSequence = [dataset_of(ContourData=points.round(6).ravel().tolist()) for points in contours]
        dataset.save_as(io.BytesIO(), implicit_vr=True, little_endian=True)

    yield f"{len(files)} headers (pydicom)", milliseconds(lambda: read_file_headers(files)), milliseconds(by_pydicom)
    yield (
        "Encoding contours (pydicom)",
        milliseconds(lambda: written(raw=True)),
        milliseconds(lambda: written(raw=False)),
    )


def download(folder: Path) -> Iterator[Line]:
    import pooch

    size, sent = 10**6, list[int]()

    class Breaking(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            start = int(self.headers.get("Range", "0").strip("bytes=-"))
            self.send_response_only(206 if start else 200)
            self.send_header("Content-Length", str(size - start))
            self.end_headers()
            sent.append(size - start if sent else size * 9 // 10)
            self.wfile.write(bytes(sent[-1]))

    with HTTPServer(("127.0.0.1", 0), Breaking) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        _download(f"{url}set", folder / "ours", size, lambda *_: None)
        ours = sum(sent)
        sent.clear()
        pooch.create(folder, url, registry={"set": None}, retry_if_failed=1).fetch("set")
    yield "Bytes fetched if a download breaks at 90% (pooch)", f"{ours / size:.0%}", f"{sum(sent) / size:.0%}"


def main() -> None:
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    phantom = at_size(make_phantom(99, lesion=True), (36, 512, 512))
    with TemporaryDirectory() as folder:
        lines = [*registration(phantom), *arrays(phantom), *dicom(phantom, Path(folder)), *download(Path(folder))]
    print(markdown_table(("Job (library)", "Ours", "The library"), lines))


if __name__ == "__main__":
    main()
