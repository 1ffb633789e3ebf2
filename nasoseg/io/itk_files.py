"""NRRD and MetaImage files, through SimpleITK. They are read by way of `formats.nifti`, like any volume in a file."""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nasoseg.errors import Place, UserError
from nasoseg.grid import MAX_VOXELS, Array, Grid, check_grid

SUFFIXES = (".seg.nrrd", ".seg.nhdr", ".nrrd", ".nhdr", ".mha", ".mhd")

_MAX_HEADER_BYTES = 2**20
_PIECE_BYTES = 2**14
_HEADER_END = re.compile(rb"\r?\n\r?\n")
_META_HEADER_END = re.compile(rb"^ElementDataFile *=.*\n?", re.M)
_DATA_FILE = re.compile(r"^(?:data ?file: |ElementDataFile *= *(?!LOCAL\b))(\S.*?)\s*$", re.M | re.I)
_DEFLATED = re.compile(r"^(?:encoding: *gz|CompressedData *= *True)", re.M | re.I)
# ITK takes a file without these to be axial and LPS, whatever it is.
_NRRD_SPACE = re.compile(r"^space: *(?:RAS|LAS|LPS|(?:left|right)[- ](?:anterior|posterior)[- ]superior)", re.M | re.I)
_META_AXES = re.compile(r"^(?:TransformMatrix|Orientation|Rotation) *=", re.M)


@dataclass(frozen=True)
class Segment:
    """A segment of a 3D Slicer segmentation: the voxels of `layer` that hold `value`."""

    name: str
    value: int
    layer: int


def is_itk_file(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def read_layout(path: Path) -> tuple[Grid, tuple[Segment, ...]]:
    reader = _reader(path)
    return itk_grid(reader, path), _segments(reader)


def read_voxels(path: Path, layer: int | None) -> tuple[Array, Grid]:
    import SimpleITK as sitk  # slow to import

    reader = _reader(path)
    grid, layers = itk_grid(reader, path), reader.GetNumberOfComponents()
    if layers > 1 and not _segments(reader):
        raise UserError(path, f"holds {layers} values in each voxel; save each 3-D volume as a file of its own.")
    if layers > 1 and layer is None:
        raise UserError(path, "holds segments that overlap; choose one by its name with `roi`.")
    if layers * np.prod(grid.shape) > 4 * MAX_VOXELS:
        raise UserError(path, f"has {layers} layers, too many for its size; save the tumour's segment on its own.")
    _check_whole(path, 8 * layers * int(np.prod(grid.shape)))
    image = reader.Execute()
    return sitk.GetArrayViewFromImage(image).reshape(*grid.shape, layers)[..., layer or 0].copy(), grid


def data_file_of(path: Path) -> Path | None:
    """The file that holds the voxels of a header such as .mhd or .nhdr."""
    named = _DATA_FILE.search(_header_text(path)) if is_itk_file(path) else None
    return path.parent / named[1] if named else None


def _header_text(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_MAX_HEADER_BYTES)
    end = (_HEADER_END if start.startswith(b"NRRD") else _META_HEADER_END).search(start)
    return start[: end.end() if end else None].decode(errors="surrogateescape")


def _reader(path: Path) -> Any:
    import SimpleITK as sitk  # slow to import

    text = _header_text(path)
    is_nrrd = text.startswith("NRRD")
    if not is_nrrd and "ElementDataFile" not in text:
        raise ValueError("Neither NRRD nor MetaImage.")
    if (data := data_file_of(path)) and not (data.is_file() and data.parent.is_relative_to(path.parent)):
        raise UserError(path, f"keeps its voxels in {data.name}, which is not beside it; copy that file too.")
    if not (_NRRD_SPACE if is_nrrd else _META_AXES).search(text):
        raise UserError(path, "gives no orientation, so left and right are unknown; convert it from DICOM again.")
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def itk_grid(reader: Any, path: Place) -> Grid:
    """Of a SimpleITK image, or of a reader that has read the header."""
    size = reader.GetSize()
    if len(size) < 3 or any(further != 1 for further in size[3:]):
        shown = "×".join(map(str, size))
        raise UserError(path, f"is a {len(size)}-D image ({shown}); save each 3-D volume as a file of its own.")
    axes = (np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing())[:3, :3]
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes[:, ::-1], reader.GetOrigin()[:3]
    affine[:2] *= -1  # ITK gives LPS, whichever space the file is in
    grid = Grid((size[2], size[1], size[0]), affine)
    check_grid(grid, path)
    return grid


def _segments(reader: Any) -> tuple[Segment, ...]:
    """Before Slicer 4.11 each segment had a layer to itself, and the header gave neither layer nor value."""
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys() if key.startswith("Segment")}
    numbers = sorted({int(match[1]) for key in fields if (match := re.fullmatch(r"Segment(\d+)_(?:ID|Name)", key))})
    segments = tuple(
        Segment(
            fields.get(f"Segment{number}_Name", "").encode(errors="replace").decode() or f"Segment{number}",
            int(fields.get(f"Segment{number}_LabelValue", 1)),
            int(fields.get(f"Segment{number}_Layer", number if f"Segment{number}_LabelValue" not in fields else 0)),
        )
        for number in numbers
    )
    if not all(0 <= segment.layer < reader.GetNumberOfComponents() for segment in segments):
        raise ValueError("A segment lies in a layer that is not there.")
    return segments


def _check_whole(path: Path, most_bytes: int) -> None:
    """ITK ignores the checksum of compressed voxels, and returns noise from the damage onwards."""
    text, data = _header_text(path), data_file_of(path)
    if not _DEFLATED.search(text):
        return
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or zlib
    with (data or path).open("rb") as file:
        file.seek(0 if data else len(text.encode(errors="surrogateescape")))
        while not stream.eof and most_bytes > -_MAX_HEADER_BYTES and (piece := file.read(_PIECE_BYTES)):
            most_bytes -= len(stream.decompress(piece))
    if not stream.eof:
        raise EOFError
