"""Volumes in files. Wherever NIfTI is read, so are NRRD and MetaImage; only NIfTI is written."""

import hashlib
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from isal.igzip_lib import IsalError
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from nasoseg.errors import Place, UsageError, UserError
from nasoseg.geometry.boxes import bounding_box
from nasoseg.geometry.orientation import first_voxel, reorient, reorient_grid
from nasoseg.grid import Array, Grid, Shape, Volume, check_grid
from nasoseg.io import itk_files
from nasoseg.io.itk_files import Segment, is_itk_file

SUFFIX = re.compile("(?:{})$".format("|".join(map(re.escape, (".nii", ".nii.gz", *itk_files.SUFFIXES)))), re.I)

_GZIP_MAGIC = b"\x1f\x8b"
_FRAME_PREFIX, _DRAWN_PREFIX = "frame=", "nasoseg="
_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}
_REVERSED_AXES = [2, 1, 0, 3]
_PIECE_BYTES = 2**19
_NOT_GREY = "holds colour or complex voxels; export the magnitude image in grey levels."
# ISA-L's stubs give its error as an instance.
_DAMAGE: Any = (OSError, EOFError, ValueError, OverflowError, zlib.error, IsalError, ImageFileError, HeaderDataError)


class Mark(StrEnum):
    """What made a file, kept in the header's intent_name."""

    PHANTOM = "nasoseg phantom"
    AUTOMATIC = "nasoseg auto"
    DEMONSTRATION = "nasoseg demo"


@dataclass(frozen=True)
class NiftiHeader:
    grid: Grid
    mark: Mark | None
    series_digest: str
    segments: tuple[Segment, ...] = ()  # of a 3D Slicer segmentation
    voxels_digest: str = ""  # of a mask as nasoseg drew it

    def was_made_on(self, series_uid: str) -> bool:
        return bool(series_uid) and self.series_digest == _series_digest(series_uid)


def is_nifti(path: Path) -> bool:
    return bool(SUFFIX.search(path.name)) and not path.name.startswith(".")


def nifti_stem(path: Path) -> str:
    return SUFFIX.sub("", path.name)


def read_header(path: Path) -> NiftiHeader:
    with explained(path):
        if is_itk_file(path):
            grid, segments = itk_files.read_layout(path)
            return NiftiHeader(grid, None, "", segments)
        image = open_header(path)
        mark = next((mark for mark in Mark if mark == _text(image, "intent_name")), None)
        note = _text(image, "aux_file")
        return NiftiHeader(
            _grid(image, path),
            mark,
            _text(image, "db_name") if "db_name" in image.header else "",
            voxels_digest=note if note.startswith(_DRAWN_PREFIX) else "",
        )


def is_as_written(path: Path) -> bool:
    """Editors keep a mask's header, so only its voxels tell whether it was corrected."""
    return read_header(path).voxels_digest == _voxels_digest(read_nifti(path))


def _voxels_digest(mask: Volume) -> str:
    """The same for any order of axes and any type of number."""
    box = bounding_box(mask.voxels) or (slice(0, 0),) * 3
    whole, part = reorient_grid(mask.grid), reorient(mask.cropped(box))
    place = [*part.grid.shape, *first_voxel(part.grid, whole).tolist()] if part.voxels.size else []
    return (
        _DRAWN_PREFIX + hashlib.sha256(str(place).encode() + np.packbits(part.voxels != 0).tobytes()).hexdigest()[:14]
    )


def read_nifti(path: Path, layer: int | None = None) -> Volume:
    """The voxels, scaled as the header says, with NaN and infinity as zero. `layer` is a segment's."""
    with explained(path):
        voxels, grid = itk_files.read_voxels(path, layer) if is_itk_file(path) else _read_voxels(path)
    return _in_grey(voxels, grid, path)


def volume_of(image: Any, affine: Array | None, where: str) -> Volume:
    """A copy of a nibabel or SimpleITK image in memory, or of an array (i, j, k) with its affine."""
    if hasattr(image, "GetDirection"):
        import SimpleITK as sitk

        voxels, grid = sitk.GetArrayFromImage(image), itk_files.itk_grid(image, where)
    else:
        if not hasattr(image, "dataobj"):
            if np.shape(affine) != (4, 4):  # type: ignore[arg-type]
                raise UsageError(where, "is a bare array, so left and right are unknown; give its 4×4 `affine` too.")
            image = nib.Nifti2Image(np.asarray(image, np.float32), np.asarray(affine, float))
        image = image if isinstance(image, nib.Nifti1Pair) else nib.Nifti2Image.from_image(image)
        voxels, grid = np.asarray(image.dataobj).copy().T, _grid(image, where)
    if voxels.size != np.prod(grid.shape):
        raise UserError(where, _NOT_GREY)
    return _in_grey(voxels.reshape(grid.shape), grid, where)


def _in_grey(voxels: Array, grid: Grid, path: Place) -> Volume:
    if voxels.dtype.kind not in "iuf":
        raise UserError(path, _NOT_GREY)
    voxels = voxels.astype(voxels.dtype.newbyteorder("="), copy=False)
    if voxels.dtype.kind == "f":
        voxels = np.nan_to_num(voxels.astype(np.float32, copy=False), copy=False, posinf=0, neginf=0)
    return Volume(voxels, grid)


def write_nifti(
    path: Path, volume: Volume, *, mark: Mark | None = None, overlays: Path | None = None, series_uid: str = ""
) -> None:
    """Write `volume` with its frame of reference, and the DICOM series that it was made on.

    `overlays` is a NIfTI file on the same grid. Its qform and sform are both copied, so that the two files overlay
    in any viewer, whichever form it follows.
    """
    voxels = volume.voxels.view(np.uint8) if volume.voxels.dtype == bool else volume.voxels
    image = nib.Nifti1Image(voxels.T, None, dtype=voxels.dtype)
    header: Any = image.header
    if overlays and not is_itk_file(overlays):
        source = open_header(overlays).header
        quaternion = [f"{kind}_{axis}" for kind, axes in (("quatern", "bcd"), ("qoffset", "xyz")) for axis in axes]
        for field in ("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z", *quaternion):
            header[field] = source[field]
    else:
        header.set_qform(volume.grid.affine[:, _REVERSED_AXES], "scanner")
        header.set_sform(volume.grid.affine[:, _REVERSED_AXES], "scanner")
        header.set_xyzt_units("mm")
    header["intent_name"] = mark or ""
    if mark in (Mark.AUTOMATIC, Mark.DEMONSTRATION) and volume.voxels.dtype == bool:
        header["aux_file"] = _voxels_digest(volume)
    header["descrip"] = _FRAME_PREFIX + volume.grid.frame if volume.grid.frame else ""
    header["db_name"] = _series_digest(series_uid)
    with _stream(path, "wb") as stream:
        image.to_stream(stream)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, *_DAMAGE) as error:  # the first is SimpleITK's
        if isinstance(error, PermissionError) or not path.exists():
            raise UserError(path, "is missing or may not be read; check the path and its permissions.") from error
        kind = path.suffix[1:].upper() if is_itk_file(path) else "NIfTI"
        raise UserError(path, f"is truncated, damaged or not {kind}; copy or export it again.") from error


def _series_digest(series_uid: str) -> str:
    """No spare field of the header has room for a second UID."""
    return series_uid and hashlib.sha256(series_uid.encode()).hexdigest()[:16]


@contextmanager
def _stream(path: Path, mode: str) -> Iterator[Any]:
    """ISA-L is two to four times as fast as zlib. With no name or date in them, equal volumes are equal files."""
    file: Any
    with path.open(mode) as file:
        # Renaming a file does not compress or unpack it.
        if not (path.suffix.lower() == ".gz" if mode == "wb" else file.peek(2).startswith(_GZIP_MAGIC)):
            yield file
            return
        with igzip.IGzipFile("", mode, 1, file, mtime=0) as stream:
            yield stream


def _read_voxels(path: Path) -> tuple[Array, Grid]:
    image = open_header(path)
    grid = _grid(image, path)
    if image.get_data_dtype().kind not in "iuf":
        raise UserError(path, _NOT_GREY)
    with _stream(path, "rb") as stream:
        stream.seek(image.dataobj.offset)
        voxels = _read_array(stream, grid.shape, image.get_data_dtype())
        stream.read(1)  # gzip verifies its checksum only at the end of the stream
    return nib.volumeutils.apply_read_scaling(voxels, image.dataobj.slope, image.dataobj.inter), grid


def _read_array(stream: Any, shape: Shape, dtype: np.dtype) -> Array:
    """In small pieces, since gzip unpacks each into a copy first."""
    voxels = np.empty(shape, dtype)
    content = voxels.reshape(-1).view(np.uint8)
    for start in range(0, len(content), _PIECE_BYTES):
        piece = content[start : start + _PIECE_BYTES]
        if stream.readinto(piece) < len(piece):
            raise EOFError
    return voxels


def open_header(path: Path) -> Any:
    """The header alone; the image's voxels cannot be fetched through it."""
    with _stream(path, "rb") as stream:
        start = stream.read(nib.Nifti2Header.sizeof_hdr)
        for kind in (nib.Nifti1Image, nib.Nifti2Image):
            if kind.header_class.may_contain_header(start):
                stream.seek(0)
                return kind.from_stream(stream)
    raise ImageFileError(path)


def _text(image: Any, field: str) -> str:
    return str(image.header[field].item().split(b"\0")[0].decode("ascii", "replace"))


def _grid(image: Any, path: Place) -> Grid:
    """The sform if the header has one, else the qform."""
    header = image.header
    shape: tuple[int, ...] = image.shape
    columns, rows, slices, *further = [*shape, 1, 1]
    if any(size != 1 for size in further):
        size = "×".join(map(str, image.shape))
        raise UserError(path, f"is a {len(image.shape)}-D image ({size}); save each 3-D volume as a file of its own.")
    if not (header["sform_code"] or header["qform_code"]):
        raise UserError(path, "has no qform or sform, so left and right are unknown; convert it from DICOM again.")
    affine: Array = header.get_best_affine()[:, _REVERSED_AXES]
    affine[:3] *= _MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1.0)
    description = _text(image, "descrip")
    frame = description.removeprefix(_FRAME_PREFIX) if description.startswith(_FRAME_PREFIX) else None
    grid = Grid((slices, rows, columns), affine, frame)
    check_grid(grid, path)
    return grid
