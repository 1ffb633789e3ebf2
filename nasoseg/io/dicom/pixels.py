"""The voxels of a stack."""

import pickle
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import get_decoder

from nasoseg.errors import UserError
from nasoseg.grid import Array, Volume, check_grid
from nasoseg.io.dicom.stack import DAMAGED, ImageStack
from nasoseg.io.files import shown
from nasoseg.text import grouped

# These decoders raise on bad data. GDCM, the only one for the other kinds of JPEG, may instead print a remark and
# return wrong pixels, or abort; so it runs in a process of its own.
_PLUGIN_OF: dict[str, str] = {
    **dict.fromkeys(uid.UncompressedTransferSyntaxes, ""),
    uid.RLELossless: "pydicom",
    uid.JPEG2000Lossless: "pillow",
    uid.JPEG2000: "pillow",
    uid.JPEGLSLossless: "pyjpegls",
    uid.JPEGLSNearLossless: "pyjpegls",
}
_NEXT_FILE = b"\0next file\0"
_CORRUPTION = re.compile(rb"Corrupt JPEG|Premature end", re.I)


class StoredPixels(NamedTuple):
    frames: Array  # (frame, row, column)
    is_inverted: bool  # MONOCHROME1


def decode_files(paths: Sequence[Path]) -> Iterator[StoredPixels]:
    for done, path in enumerate(paths):
        dataset = _read_file(path)
        syntax = dataset.file_meta.TransferSyntaxUID
        plugin = _PLUGIN_OF.get(syntax)
        if plugin is None or (plugin and plugin not in get_decoder(syntax).available_plugins):
            _check_decodable(syntax, path)
            yield from _decode_apart(paths[done:])
            return
        yield _decode(dataset, path, plugin)


def _read_file(path: Path) -> pydicom.Dataset:
    try:
        dataset = pydicom.dcmread(path, force=True)
    except Exception as error:  # pydicom raises many kinds on bad bytes
        raise UserError(shown(path), DAMAGED) from error
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    return dataset


def _check_decodable(syntax: uid.UID, path: Path) -> None:
    try:
        is_available = get_decoder(syntax).is_available
    except (NotImplementedError, TypeError, ValueError):
        is_available = False
    if not is_available:
        raise UserError(shown(path), f"has a compression that cannot be read ({syntax}); export it uncompressed.")


def _decode(dataset: pydicom.Dataset, path: Path, plugin: str) -> StoredPixels:
    try:
        is_12_bit_jpeg = dataset.file_meta.TransferSyntaxUID == uid.JPEGExtended12Bit and dataset.BitsAllocated == 16
        frames = (
            _read_by_gdcm(dataset, path)
            if is_12_bit_jpeg
            else pydicom.pixels.pixel_array(dataset, decoding_plugin=plugin)
        )
        frames = frames.reshape(int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns)
        return StoredPixels(frames, dataset.PhotometricInterpretation == "MONOCHROME1")
    except Exception as error:
        raise UserError(shown(path), DAMAGED) from error


def _read_by_gdcm(dataset: pydicom.Dataset, path: Path) -> Array:
    """pydicom will not hand 12-bit JPEG to GDCM, which decodes it when given the whole file."""
    import gdcm

    reader = gdcm.ImageReader()
    reader.SetFileName(str(path))
    if not reader.Read():
        raise ValueError(path)
    content = reader.GetImage().GetBuffer().encode("utf-8", "surrogateescape")
    unused_bits = 16 - dataset.BitsStored
    return np.frombuffer(content, np.int16 if dataset.PixelRepresentation else np.uint16) << unused_bits >> unused_bits


def _decode_apart(paths: Sequence[Path]) -> list[StoredPixels]:
    # -P keeps Python files in the working directory from being imported.
    child = subprocess.run([sys.executable, "-P", "-m", __name__], input=pickle.dumps(paths), capture_output=True)
    remarks = child.stderr.split(_NEXT_FILE)[1:]
    if not remarks:
        raise RuntimeError(f"The JPEG decoder did not start: {child.stderr.decode(errors='replace')}")
    for path, remark in zip(paths, remarks, strict=False):
        if _CORRUPTION.search(remark):
            raise UserError(shown(path), DAMAGED)
    if child.returncode:
        raise UserError(shown(paths[len(remarks) - 1]), DAMAGED)
    return [StoredPixels(*decoded) for decoded in pickle.loads(child.stdout)]


def _serve_parent() -> None:
    decoded = []
    for path in pickle.load(sys.stdin.buffer):
        sys.stderr.buffer.write(_NEXT_FILE)
        sys.stderr.flush()
        decoded.append(tuple(_decode(_read_file(path), path, "")))
    pickle.dump(decoded, sys.stdout.buffer)


def read_stack(stack: ImageStack) -> Volume:
    """Rescaled values on `stack.grid`: the stored integers if there is nothing to apply, else float32."""
    if stack.fault:
        raise stack.fault
    check_grid(stack.grid, stack.where)
    voxels = _read_planes(stack)
    return Volume(voxels if stack.is_regular else onto_grid(voxels, stack), stack.grid)


def _read_planes(stack: ImageStack) -> Array:
    slopes, intercepts = np.array([(plane.slope, plane.intercept) for plane in stack.planes], np.float32).T
    voxels, is_inverted = _stored_values(stack)
    # Hounsfield units keep their meaning however they are displayed.
    is_inverted &= stack.modality == "MR"
    if (slopes == 1).all() and not intercepts.any() and not is_inverted:
        return voxels
    voxels = voxels.astype(np.float32, copy=False)
    voxels *= slopes[:, None, None]
    voxels += intercepts[:, None, None]
    return voxels.max() - voxels if is_inverted else voxels


def _stored_values(stack: ImageStack) -> StoredPixels:
    """Each file is let go once its planes are copied, which halves the memory."""
    files = list(grouped(range(len(stack.planes)), lambda index: stack.planes[index].path))
    paths = [stack.planes[indices[0]].path for indices in files]
    for path, indices, stored in zip(paths, files, decode_files(paths), strict=True):
        if path == paths[0]:
            voxels = np.zeros((len(stack.planes), *stack.plane_shape), stored.frames.dtype.newbyteorder("="))
            is_inverted = stored.is_inverted
        voxels = voxels.astype(np.result_type(voxels, stored.frames), copy=False)
        for index in indices:
            frame = (stack.planes[index].frame_number or 1) - 1
            if stored.frames.shape[1:] != stack.plane_shape or frame >= len(stored.frames):
                raise UserError(shown(path), DAMAGED)
            voxels[index] = stored.frames[frame]
    return StoredPixels(voxels, is_inverted)


def onto_grid(planes: Array, stack: ImageStack) -> Array:
    """Linear interpolation between the planes at their true positions; the darkest value where there is none."""
    from scipy import ndimage  # slow to import, and few series get here

    origins = stack.grid.to_index([plane.origin_mm for plane in stack.planes])
    darkest = float(planes.min())
    placed = np.empty((len(planes), *stack.grid.shape[1:]), np.float32)
    for plane, origin, output in zip(planes, origins, placed, strict=True):
        offset = -origin[1:].round(3)
        ndimage.affine_transform(plane, np.eye(2), offset, output=output, order=1, mode="grid-constant", cval=darkest)
    voxels = np.empty(stack.grid.shape, np.float32)
    for index, position in enumerate(np.interp(np.arange(len(voxels)), origins[:, 0], np.arange(len(planes)))):
        below = min(int(position), len(planes) - 2)
        voxels[index] = placed[below] + round(position - below, 4) * (placed[below + 1] - placed[below])
    return voxels


if __name__ == "__main__":
    _serve_parent()
