"""What the multi-view classifiers share: views side by side, their scaling, and scikit-learn's conventions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from nasoseg.grid import Array
from nasoseg.threads import in_threads

_CONSTANT_WITHIN = 1e-6

_DISTANCES_AT_ONCE = 2**20
_GROUP = 16
_FARTHEST = np.finfo(np.float32).max


@dataclass(eq=False)
class MultiViewClassifier(ABC):
    """The columns of X are the views, side by side. A sample that lacks a view has NaN in that view's columns.

    `view_sizes`: the number of columns of each view; by default there is one view.
    `feature_weights`: a factor for each z-scored column; by default each view gets a total variance of 1.
    `balanced`: whether a rare class counts as much as a common one.

    scikit-learn is slow to import, so this follows its conventions without inheriting from it.
    """

    view_sizes: Sequence[int] | None = None
    _: KW_ONLY
    feature_weights: ArrayLike | None = None
    balanced: bool = True

    # The attributes that `_learn` sets and that are to be stored.
    _LEARNT: ClassVar[tuple[str, ...]]

    @abstractmethod
    def _learn(self, scaled: Array, present: Array) -> Array:
        """Fit to `targets_`, and return the objective after each round. `scaled` is 0 where a view is missing."""

    @abstractmethod
    def _evidence(self, scaled: Array, views: Array) -> Array:
        """(sample, class), in proportion to the probability, for queries that all have just these views."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        features = np.asarray(X, np.float32)
        self.classes_, self.targets_ = np.unique(y, return_inverse=True)
        present = self._present(features)
        if self.targets_.shape != (len(features),) or len(self.classes_) < 2:
            raise ValueError(f"{type(self).__name__} needs one label for each sample, and at least two classes.")
        self.mean_, self.scale_ = np.zeros((2, features.shape[1]), np.float32)
        for view, rows in zip(self._views(), present.T, strict=True):
            if rows.any():
                seen = features[rows, view]
                self.mean_[view], deviation = seen.mean(0, np.float64), seen.std(0, np.float64)
                varies = deviation > _CONSTANT_WITHIN * np.abs(seen).max(0)
                weight = seen.shape[1] ** -0.5 if self.feature_weights is None else np.array(self.feature_weights)[view]
                self.scale_[view] = varies * weight / np.where(varies, deviation, 1)
        self.objective_ = self._learn(self._scaled(features), present & self.known_views)
        return self

    @property
    def known_views(self) -> Array:
        """For each view, whether the training data held anything to learn from."""
        return np.array([self.scale_[view].any() for view in self._views()])

    def predict_proba(self, X: ArrayLike) -> Array:
        features = np.asarray(X, np.float32)
        present, scaled = self._present(features) & self.known_views, self._scaled(features)
        evidence = np.empty((len(features), len(self.classes_)), np.float32)
        evidence[:] = np.bincount(self.targets_) * self._class_weights(self.targets_)
        for views, rows in by_pattern(present):
            if views.any():
                evidence[rows] = self._evidence(scaled if rows.all() else scaled[rows], views)
        return evidence / evidence.sum(1, keepdims=True)

    def predict(self, X: ArrayLike) -> Array:
        return self.classes_[self.predict_proba(X).argmax(1)]

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        return float(np.mean(self.predict(X) == np.asarray(y)))

    def arrays(self) -> dict[str, Array]:
        """All that `fit` learnt."""
        return {name: np.ascontiguousarray(getattr(self, name)) for name in self._stored()}

    def restore(self, arrays: Mapping[str, Array]) -> Self:
        """Take on what `arrays()` gave for an estimator with the same settings."""
        vars(self).update({name: arrays[name] for name in self._stored()})
        self._views()
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(f"{type(self).__name__} has no parameter {', '.join(sorted(unknown))}.")
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            "classifier", TargetTags(True), classifier_tags=ClassifierTags(), input_tags=InputTags(allow_nan=True)
        )

    def _stored(self) -> tuple[str, ...]:
        return ("classes_", "targets_", "mean_", "scale_", "objective_", *self._LEARNT)

    def _views(self, columns: int | None = None) -> list[slice]:
        columns = len(self.mean_) if columns is None else columns
        ends = np.cumsum([0, *(self.view_sizes or [columns])])
        if ends[-1] != columns:
            raise ValueError(f"The views have {ends[-1]} features in all, but X has {columns}.")
        return [slice(start, stop) for start, stop in pairwise(ends)]

    def _columns(self, views: Array) -> Array:
        return np.repeat(views, self.view_sizes or len(self.mean_))

    def _present(self, features: Array) -> Array:
        """(sample, view)"""
        if features.ndim != 2:
            raise ValueError("X must have one row for each sample.")
        views = self._views(features.shape[1])
        present = np.stack([np.isfinite(features[:, view]).all(1) for view in views], 1)
        if not all(np.isnan(features[~rows, view]).all() for view, rows in zip(views, present.T, strict=True)):
            raise ValueError("Each view of a sample must be finite throughout, or NaN throughout if it is missing.")
        return present

    def _scaled(self, features: Array) -> Array:
        scaled = (features - self.mean_) * self.scale_
        scaled[np.isnan(scaled)] = 0
        return scaled

    def _comparable(self, present: Array, views: Array) -> Array:
        """The training samples with all of a query's views if there are such of every class, and else all samples."""
        complete: Array = np.logical_and.reduce(present[:, views], 1)
        return complete | (len(np.unique(self.targets_[complete])) < len(self.classes_))

    def _votes(self, targets: Array, voters: Array) -> Array:
        """(query, class), from each query's indices into `targets`."""
        votes = np.stack([(targets[voters] == index).sum(1) for index in range(len(self.classes_))], 1)
        return votes * self._class_weights(targets)

    def _class_weights(self, targets: Array) -> Array:
        counts = np.bincount(targets)
        return counts.mean() / counts if self.balanced else np.ones(len(counts))


def by_pattern(present: Array) -> list[tuple[Array, Array]]:
    """Each combination of views that occurs, with the samples that have it."""
    _, first, inverse = np.unique(present @ 2 ** np.arange(present.shape[1]), return_index=True, return_inverse=True)
    return [(present[row], inverse == number) for number, row in enumerate(first)]


def nearest(queries: Array, references: Array, count: int) -> Array:
    """For each query, the indices of its `count` nearest references (all, if there are fewer), in no order."""
    count, groups = min(count, len(references)), -(-len(references) // _GROUP)
    # ‖r‖² - 2 q·r orders the references as the distance does. The padding is farther away than anything.
    weights = np.zeros((references.shape[1] + 1, groups * _GROUP), np.float32)
    weights[-1] = _FARTHEST
    weights[:, : len(references)] = np.vstack([-2 * references.T, np.square(references).sum(1)])

    def search(part: Array) -> Array:
        distances = part @ weights
        # Selecting is slow and a minimum is fast: the nearest all lie in the `count` groups with the least minima.
        best = _least(distances.reshape(len(part), _GROUP, groups).min(1), min(count, groups))
        starts = np.arange(len(part))[:, None] * weights.shape[1]
        members = ((best + starts)[:, None] + groups * np.arange(_GROUP)[:, None]).reshape(len(part), -1)
        return np.take_along_axis(members, _least(distances.take(members), count), 1) - starts

    extended = np.hstack([queries, np.ones((len(queries), 1))], dtype=np.float32)
    step = max(_DISTANCES_AT_ONCE // len(references), 1)
    found = in_threads(search, (extended[start : start + step] for start in range(0, len(queries), step)))
    return np.vstack([np.empty((0, count), np.intp), *found])


def _least(values: Array, count: int) -> Array:
    return np.argpartition(values, count - 1)[:, :count]
