"""The stored values of DICOM files."""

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
from nasoseg.formats.archives import shown
from nasoseg.formats.dicom.file_header import DAMAGED
from nasoseg.grid import Array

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
        dataset = _read(path)
        syntax = dataset.file_meta.TransferSyntaxUID
        plugin = _PLUGIN_OF.get(syntax)
        if plugin is None or (plugin and plugin not in get_decoder(syntax).available_plugins):
            _check_decodable(syntax, path)
            yield from _decode_apart(paths[done:])
            return
        yield _decode(dataset, path, plugin)


def _read(path: Path) -> pydicom.Dataset:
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
        decoded.append(tuple(_decode(_read(path), path, "")))
    pickle.dump(decoded, sys.stdout.buffer)


if __name__ == "__main__":
    _serve_parent()
