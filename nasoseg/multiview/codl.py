"""Collaborative dictionary learning (CODL), as an estimator in the manner of scikit-learn."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from nasoseg.grid import Array
from nasoseg.multiview.dictionary import learn_dictionary
from nasoseg.multiview.estimator import MultiViewClassifier, by_pattern, nearest

# The paper's (λ1, λ2) for one, two and three views.
PAPER_LAMBDAS = ((0.01, 0.7), (1.0, 0.2), (3.8, 0.2))

_LEAST_EIGENVALUE = 1e-6  # of Σ DᵀD, whose greatest is at most 1


@dataclass(eq=False)
class CODL(MultiViewClassifier):
    """`atoms`: d, the length of a code; cut to the rank of the data.
    `neighbours`: k, the number of training codes that vote.
    `label_weight`, `sparsity`: λ1 and λ2; by default the paper's for the number of views.
    """

    atoms: int = 16
    neighbours: int = 15
    label_weight: float | None = None
    sparsity: float | None = None

    _LEARNT = ("dictionary_", "classifier_", "projections_")

    def transform(self, X: ArrayLike) -> Array:
        """The least-squares codes, (Σ DᵀD)⁺ Σ Dᵀq over the views that each sample has."""
        features = np.asarray(X, np.float32)
        present, sums = self._present(features), self._scaled(features) @ self.dictionary_
        for views, rows in by_pattern(present):
            whitening = self._whitening(views)
            sums[rows] = sums[rows] @ whitening @ whitening.T
        return sums

    def restore(self, arrays: Mapping[str, Array]) -> Self:
        super().restore(arrays)
        if self.projections_.shape != (len(self._views()), len(self.targets_), self.dictionary_.shape[1]):
            raise ValueError("The arrays are not those of a CODL with these views.")
        return self

    def _learn(self, scaled: Array, present: Array) -> Array:
        labels = np.eye(len(self.classes_))[self.targets_]
        labels = (labels - labels.mean(0)) * np.sqrt(self._class_weights(self.targets_))
        label_weight, sparsity = PAPER_LAMBDAS[min(int(present.any(0).sum()), len(PAPER_LAMBDAS)) - 1]
        learnt = learn_dictionary(
            scaled,
            labels,
            self.atoms,
            label_weight if self.label_weight is None else self.label_weight,
            sparsity if self.sparsity is None else self.sparsity,
        )
        self.dictionary_ = learnt.atoms.astype(np.float32)
        self.classifier_ = learnt.classifier
        # Each view's own DᵀX, from which the training samples are encoded with just the views that a query has.
        projections = np.stack([scaled[:, view] @ self.dictionary_[view] for view in self._views()])
        self.projections_ = np.where(present.T[..., None], projections, np.nan).astype(np.float16)
        return learnt.objective

    def _evidence(self, scaled: Array, views: Array) -> Array:
        comparable = self._comparable(~np.isnan(self.projections_[..., 0].T), views)
        whitening, targets = self._whitening(views), self.targets_[comparable]
        references = np.nansum(self.projections_[views][:, comparable].astype(np.float32), 0) @ whitening
        return self._votes(targets, nearest(scaled @ self.dictionary_ @ whitening, references, self.neighbours))

    def _whitening(self, views: Array) -> Array:
        """W with W Wᵀ = (Σ DᵀD)⁺. Distances between sums of Dᵀq times W are those between the reconstructions D y."""
        atoms = self.dictionary_[self._columns(views)].astype(np.float64)
        values, vectors = np.linalg.eigh(atoms.T @ atoms)
        kept = values > _LEAST_EIGENVALUE
        return (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32)
