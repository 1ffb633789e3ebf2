"""Writing an RTSTRUCT, beside rt-utils on the same series and mask.

rt-utils is no dependency of ours, so install it apart:

    pip install --no-deps --target /tmp/rt-utils rt-utils opencv-python-headless
    PYTHONPATH=/tmp/rt-utils python -m benchmarks.rtstruct_speed [MASK.nii.gz ...]

With no mask given, it generates two.
"""

import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from nasoseg.geometry.orientation import reorient
from nasoseg.geometry.resample import resample, resample_mask, respaced
from nasoseg.grid import Volume
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.roi_masks import read_roi
from nasoseg.io.dicom.rois import list_rois
from nasoseg.io.nifti import read_nifti
from nasoseg.outputs.structure_set import DEFAULT_NAME, NamedMask, write_structures
from sample_data.generator import make_phantom
from sample_data.generator.dicom import mr_header, write_series
from sample_data.generator.phantom import AXIAL_AXES

SHAPE, SPACING_MM = (36, 512, 512), (2.5, 0.43, 0.43)
ROUNDS = 11
TARGET_RATIO = 2

Writer = Callable[[Volume, Path], object]


def open_with_nasoseg(series: Path) -> Writer:
    (stack,) = discover(series).stacks
    return lambda mask, path: write_structures(path, [NamedMask(DEFAULT_NAME, mask)], stack)


def open_with_rt_utils(series: Path) -> Writer:
    from rt_utils import RTStructBuilder

    structure_set = RTStructBuilder.create_new(str(series))

    def write(mask: Volume, path: Path) -> None:
        with redirect_stdout(StringIO()):
            structure_set.add_roi(mask.voxels.transpose(1, 2, 0), name=DEFAULT_NAME)
            structure_set.save(str(path))

    return write


def compare(title: str, mask: Volume) -> None:
    with TemporaryDirectory() as folder:
        series, header = Path(folder, "series"), mr_header("001", "1.2.3", "T1CE", fat_suppressed=False)
        mask = Volume(mask.voxels, replace(mask.grid, frame=None))
        write_series(series, Volume(mask.voxels.astype(np.int16), mask.grid), header)
        report(title, series, mask)


def report(title: str, series: Path, mask: Volume) -> None:
    """Medians of rounds taken in turns, after one that warms up."""
    programs: dict[str, Callable[[Path], Writer]] = {"nasoseg": open_with_nasoseg, "rt-utils": open_with_rt_utils}
    seconds: dict[str, list[tuple[float, float, float]]] = {name: [] for name in programs}
    for _ in range(ROUNDS + 1):
        for name, open_series in programs.items():
            start, cpu_start = time.perf_counter(), time.process_time()
            write = open_series(series)
            opened = time.perf_counter()
            write(mask, series.parent / f"{name}.dcm")
            end = time.perf_counter()
            seconds[name].append((end - opened, end - start, time.process_time() - cpu_start))

    print(f"{title}: {mask.voxels.sum() * mask.grid.voxel_ml:.1f} ml on {mask.voxels.any(axis=(1, 2)).sum()} slices")
    print(f"{'':12}{'writing':>10}{'with reading the series':>26}{'of which CPU':>15}{'voxels changed':>17}")
    medians_ms = {name: 1000 * np.median(rounds[1:], axis=0) for name, rounds in seconds.items()}
    (stack,) = discover(series).stacks
    for name, (writing, whole, cpu) in medians_ms.items():
        back = read_roi(list_rois(series.parent / f"{name}.dcm")[0], stack).mask
        print(f"  {name:10}{writing:7.1f} ms{whole:23.1f} ms{cpu:12.1f} ms{(back.voxels != mask.voxels).sum():17,}")
    writing, whole, cpu = medians_ms["rt-utils"] / medians_ms["nasoseg"]
    print(f"  {'ratio':10}{writing:9.1f}×{whole:25.1f}×{cpu:14.1f}×   target: {TARGET_RATIO}×")


def main() -> None:
    try:
        import rt_utils  # noqa: F401
    except ImportError:
        sys.exit(__doc__)
    if paths := sys.argv[1:]:
        for path in map(Path, paths):
            labels = reorient(read_nifti(path), AXIAL_AXES)
            compare(path.name, Volume(labels.voxels > 0, labels.grid))
        return
    phantom = make_phantom(1, lesion=True)
    grid = respaced(phantom.label.grid, SPACING_MM)
    slices, rows, columns = (
        slice((had - size) // 2, (had + size) // 2) for had, size in zip(grid.shape, SHAPE, strict=True)
    )
    grid = grid.cropped((slices, rows, columns))
    image = resample(phantom.scans["T1CE"], grid)
    compare("A small tumour", resample_mask(phantom.label, grid))
    compare("All bright tissue", Volume(image.voxels > np.quantile(image.voxels, 0.9), grid))


if __name__ == "__main__":
    main()
