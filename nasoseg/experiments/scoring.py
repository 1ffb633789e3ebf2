"""Scoring a trained stage on the cases that its fold held out: on the whole scan, and inside the localiser's box."""

import numpy as np
from scipy.special import expit

from nasoseg.case import WorkingImage
from nasoseg.evaluation.metrics import score
from nasoseg.experiments.comparison import Measured
from nasoseg.grid import Array, Box, Volume
from nasoseg.inference.outline import ranked_components
from nasoseg.recipe import Postprocessing

ROC_THRESHOLDS = expit(np.linspace(-9, 9, 73))


def measured_in_box(probability: Volume, truth: Volume, box: Box, cleaning: Postprocessing) -> Measured:
    """As if the box were the whole scan: the component is chosen afresh, and tumour outside is not missed."""
    inside = probability.cropped(box)
    return measured(Volume(ranked_components(inside, cleaning)[0] == 1, inside.grid), truth.cropped(box), inside)


def roc_points(probability: Array, truth: Array) -> tuple[tuple[float, float], ...]:
    tumour = probability[truth]
    if not 0 < tumour.size < truth.size:
        return ()
    others = probability[(probability >= ROC_THRESHOLDS[0]) & ~truth]
    false, true = (values.size - np.searchsorted(np.sort(values), ROC_THRESHOLDS) for values in (others, tumour))
    return tuple(zip((false / (truth.size - tumour.size)).tolist(), (true / tumour.size).tolist(), strict=True))


class LocaliserAlone:
    """In a refiner's place, so that the localiser's own mask is cleaned and scored as any other."""

    def predict(self, image: WorkingImage, box: Box, prior: Array) -> Array:
        return prior[box]


def measured(mask: Volume, truth: Volume, probability: Volume) -> Measured:
    return Measured(scores=score(mask, truth, probability), roc=roc_points(probability.voxels, truth.voxels))
