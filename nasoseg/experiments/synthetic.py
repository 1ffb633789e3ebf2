"""The CODL paper's synthetic experiment (its Table 1): three Gaussian classes, seen in three noisy plane views."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from nasoseg.errors import Progress, silent
from nasoseg.grid import Array
from nasoseg.multiview.codl import CODL
from nasoseg.multiview.estimator import MultiViewClassifier
from nasoseg.multiview.misl import MISL
from nasoseg.multiview.mvda import MvDAVC
from nasoseg.multiview.svm import SVM

MEANS = np.array([(10, 20, 30), (10, 20, 35), (16, 20, 35)])
VIEWS = {"XY": (0, 1), "YZ": (1, 2), "XZ": (0, 2)}
NOISES = (0.0, 0.25, 0.5, 1.0)
POINTS = 3000
# The paper gives neither.
ATOMS, NEIGHBOURS = 3, 15

Classifier = CODL | MultiViewClassifier


@dataclass(frozen=True)
class Entrant:
    make: Callable[..., Classifier]
    views: Sequence[str] = tuple(VIEWS)


_CODL, _MISL, _MVDA = (partial(kind, atoms=ATOMS, neighbours=NEIGHBOURS) for kind in (CODL, MISL, MvDAVC))
ENTRANTS: Mapping[str, Entrant] = {
    **{f"SVM ({view})": Entrant(SVM, [view]) for view in VIEWS},
    **{f"CODL ({view})": Entrant(_CODL, [view]) for view in VIEWS},
    "SVM (concatenated)": Entrant(SVM),
    "MISL (fused)": Entrant(_MISL),
    "MvDA-VC (fused)": Entrant(_MVDA),
    "CODL (fused)": Entrant(_CODL),
}


def noisy_views(noise: float, rng: Generator) -> tuple[Array, Array]:
    """Shuffled points as (point, view, coordinate), and their classes."""
    classes = rng.permutation(POINTS) % len(MEANS)
    points = rng.normal(MEANS[classes])
    views = ((points - points.mean(0)) / points.std(0))[:, list(VIEWS.values())]
    return rng.normal(views, noise), classes


def trial(entrant: Entrant, views: Array, classes: Array) -> tuple[float, Classifier]:
    """The accuracy on the second half after training on the first, and what was trained."""
    features, half = views[:, list(map(list(VIEWS).index, entrant.views))].reshape(POINTS, -1), POINTS // 2
    fitted = entrant.make(view_sizes=[2] * len(entrant.views)).fit(features[:half], classes[:half])
    return float(np.mean(fitted.predict(features[half:]) == classes[half:])), fitted


def accuracies(trials: int, seed: int = 0, progress: Progress = silent) -> dict[str, Array]:
    """(noise, trial) for each entrant. All meet the same points."""
    found = {name: np.empty((len(NOISES), trials)) for name in ENTRANTS}
    for done, (level, number) in enumerate(np.ndindex(len(NOISES), trials)):
        progress("Synthetic trials", done / (len(NOISES) * trials))
        data = noisy_views(NOISES[level], np.random.default_rng((seed, number)))
        for name, entrant in ENTRANTS.items():
            found[name][level, number] = trial(entrant, *data)[0]
    return found
