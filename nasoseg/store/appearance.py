"""What the training scans looked like, so that a scan unlike them can be flagged."""

from collections.abc import Iterable, Mapping

import numpy as np
from pydantic import BaseModel

from nasoseg.case import SEQUENCES, TISSUE_LEVEL, SequenceName, WorkingImage
from nasoseg.grid import Array

_PERCENTILES = (5, 15, 30, 70, 85, 95)
_DEVIATIONS = 4
_SMALLEST_DEVIATION = 0.04


class Appearance(BaseModel, frozen=True):
    """The usual range of each of a sequence's percentiles, as logarithms of their ratio to typical tissue."""

    low: tuple[float, ...]
    high: tuple[float, ...]


def learn_appearance(images: Iterable[WorkingImage]) -> dict[SequenceName, Appearance]:
    profiles: dict[SequenceName, list[Array]] = {}
    for image in images:
        for name in image.sequences:
            profiles.setdefault(name, []).append(_profile(image, name))
    appearance = {}
    for name, rows in profiles.items():
        middle, reach = np.mean(rows, 0), _DEVIATIONS * np.maximum(np.std(rows, 0), _SMALLEST_DEVIATION)
        appearance[name] = Appearance(low=(middle - reach).round(3).tolist(), high=(middle + reach).round(3).tolist())
    return appearance


def unusual_sequences(image: WorkingImage, usual: Mapping[SequenceName, Appearance]) -> list[SequenceName]:
    profiles = {name: _profile(image, name) for name in image.sequences if name in usual}
    return [name for name, row in profiles.items() if ((row < usual[name].low) | (row > usual[name].high)).any()]


def _profile(image: WorkingImage, name: SequenceName) -> Array:
    sample = image.voxels[:, SEQUENCES.index(name), ::3, ::3].astype(np.float32) / TISSUE_LEVEL
    tissue = sample[(sample > 0.2) & (sample != 1)]  # exactly 1 where the sequence does not reach
    return np.log(np.percentile(tissue if tissue.size else [0.2], _PERCENTILES))
