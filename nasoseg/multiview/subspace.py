"""Classifying by the nearest training samples in a space that the views share."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from nasoseg.grid import Array
from nasoseg.multiview.estimator import MultiViewClassifier, nearest


@dataclass(eq=False)
class SubspaceClassifier(MultiViewClassifier):
    """`atoms` is the most dimensions that the space may have, and `neighbours` the number of samples that vote.

    A short summary of each view of each training sample is kept, so that the samples can be encoded as a query is,
    from just the views that it has.
    """

    atoms: int = 16
    neighbours: int = 15

    _LEARNT = ("basis_", "summaries_", "present_")

    @abstractmethod
    def _basis(self, scaled: Array, present: Array) -> tuple[Array, Array]:
        """The views' matrices stacked as (feature, dimension), and the objective after each round."""

    @abstractmethod
    def _codes(self, summaries: Array, present: Array) -> Array:
        """(sample, dimension), from the views that `present` marks."""

    def _summaries(self, scaled: Array) -> Array:
        """(view, sample, value)"""
        return np.stack([scaled[:, view] @ self.basis_[view] for view in self._views()])

    def _learn(self, scaled: Array, present: Array) -> Array:
        basis, objective = self._basis(scaled, present)
        self.basis_ = basis.astype(np.float32)
        self.summaries_, self.present_ = self._summaries(scaled), present
        return objective

    def _evidence(self, scaled: Array, views: Array) -> Array:
        comparable = self._comparable(self.present_, views)
        references = self._codes(self.summaries_[:, comparable], self.present_[comparable] & views)
        queries = self._codes(self._summaries(scaled), np.tile(views, (len(scaled), 1)))
        voters = nearest(queries.astype(np.float32), references.astype(np.float32), self.neighbours)
        return self._votes(self.targets_[comparable], voters)
