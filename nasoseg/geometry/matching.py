"""How well two scans fit under a transform, and the climb to the nearest peak of that.

Mutual information has a wide peak, which a bias field moves a little. That of parallel edges is narrow, and stays put.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nasoseg.geometry.orientation import carried, distance_mm, rigid, shared_points
from nasoseg.geometry.smoothing import blurred, read_at
from nasoseg.grid import Array, Volume

_STEEPEST_SHARE = 1 / 3

# Takes `to_moving`. Gives the fit, and each point's force and own torque (both n×3, along the reference's axes),
# whose means are the fit's slope with a shift of the points and with a turn of each on the spot.
Similarity = Callable[[Array], tuple[float, Array, Array | float]]

_BINS = 24

_NOISE_SLOPE_PER_MM = 0.005
_PITCHES_DEG = (0, -14, 14)
_PEAKS = 2

_AWAY_SIGMAS = 3
_HALVINGS = 5


@dataclass(frozen=True, eq=False)
class ScanPair:
    """Two scans blurred alike. Every `to_moving` takes the reference's patient coordinates to the moving scan's."""

    reference: Volume
    moving: Volume
    sigma_mm: Array  # along the slice, row and column axes

    @classmethod
    def at_scale(cls, reference: Volume, moving: Volume, scale_mm: float) -> "ScanPair":
        """Both volumes are in RAS+ order, with intensities in [0, 1]. Thick slices are blurred more than the scale."""
        sigma_mm = np.maximum(scale_mm, 0.58 * np.maximum(reference.grid.spacing_mm, moving.grid.spacing_mm))
        spacing_mm = np.maximum(1.2 * scale_mm, 0.85 * sigma_mm)
        return cls(blurred(reference, sigma_mm, spacing_mm), blurred(moving, sigma_mm, spacing_mm), sigma_mm)

    def points(self, to_moving: Array, count: int) -> Array:
        """Up to `count` points on the reference's edges, where a misfit shows; none if the scans share too little."""
        drawn = round(count / _STEEPEST_SHARE)
        # Near a slab's ends the blur is one-sided, which would pull the two slabs' ends together.
        points_mm = shared_points(self.reference.grid, self.moving.grid, to_moving, drawn, 2 * self.sigma_mm)
        if len(points_mm) < drawn / 8:
            return points_mm[:0]
        steepness = np.linalg.norm(read_at(self.reference, points_mm)[1], axis=1)
        return points_mm[steepness > np.quantile(steepness, 1 - _STEEPEST_SHARE)]


Measure = Callable[[ScanPair, Array], Similarity]

_MAX_STEPS = 30
_MAX_DRAWS = 4
# A turn is counted by how far it moves a point this far from the centre.
_LEVER_MM = 60.0


def climb(measure: Measure, pair: ScanPair, to_moving: Array, count: int) -> Array:
    """Improve `to_moving`, judged at `count` points that are drawn again whenever the overlap has changed much."""
    scale_mm = float(pair.sigma_mm.min())
    for _ in range(_MAX_DRAWS):
        points_mm = pair.points(to_moving, count)
        if not len(points_mm):
            break
        start, to_moving = to_moving, _bfgs(measure(pair, points_mm), points_mm, to_moving, scale_mm)
        if distance_mm(start, to_moving, points_mm) < scale_mm:
            break
    return to_moving


def _bfgs(fit: Similarity, points_mm: Array, to_moving: Array, scale_mm: float) -> Array:
    """Starts from the covariance of the points' pulls. Importing scipy.optimize would take longer than this runs."""
    centre_mm = points_mm.mean(axis=0)

    def judge(transform: Array) -> tuple[float, Array]:
        value, force, torque = fit(transform)
        return value, np.hstack([force, (np.cross(points_mm - centre_mm, force) + torque) / _LEVER_MM])

    best, pulls = judge(to_moving)
    slope, curvature = pulls.mean(axis=0), pulls.T @ pulls / len(pulls)
    curvature += np.eye(6) * (1e-3 * np.trace(curvature) + 1e-9)
    reach_mm = 2 * scale_mm
    for _ in range(_MAX_STEPS):
        step = np.linalg.solve(curvature, slope)
        length_mm = min(float(np.linalg.norm(step)), reach_mm)
        if length_mm < 0.01 * scale_mm:
            break
        step *= length_mm / np.linalg.norm(step)
        tried = to_moving @ rigid(step[:3], step[3:] / _LEVER_MM, centre_mm)
        value, pulls = judge(tried)
        change, expected = slope - pulls.mean(axis=0), curvature @ step
        if change @ step < 0.2 * (expected @ step):
            # Far from the peak the slope may steepen; a flatter model then lengthens the next step.
            change = 0.2 * expected
        curvature += np.outer(change, change) / (change @ step) - np.outer(expected, expected) / (expected @ step)
        if value > best:
            to_moving, best, slope = tried, value, pulls.mean(axis=0)
            reach_mm = min(2 * reach_mm, 2 * scale_mm)
        else:
            reach_mm = length_mm / 2
    return to_moving


def mutual_information(pair: ScanPair, points_mm: Array) -> Similarity:
    """In nats, from a joint histogram with quadratic B-spline windows on the moving scan's side."""
    rows = np.rint(read_at(pair.reference, points_mm)[0] * (_BINS - 3)).astype(np.intp)

    def fit(to_moving: Array) -> tuple[float, Array, float]:
        values, gradients = read_at(pair.moving, carried(to_moving, points_mm))
        position = values * (_BINS - 3)
        nearest = np.rint(position)
        offset, cells = position - nearest, rows * _BINS + nearest.astype(np.intp)
        windows = ((0.5 - offset) ** 2 / 2, 0.75 - offset**2, (0.5 + offset) ** 2 / 2)
        counts = np.sum([np.bincount(cells + tap, window, _BINS**2) for tap, window in enumerate(windows)], axis=0)
        joint = (counts.reshape(_BINS, _BINS) + 1e-3) / len(values)
        surprise = np.log(joint / joint.sum(axis=0) / joint.sum(axis=1, keepdims=True)).ravel()
        rise = np.diff(surprise) * (_BINS - 3)
        slope = (0.5 - offset) * rise[cells] + (0.5 + offset) * rise[cells + 1]
        return float(joint.ravel() @ surprise), slope[:, None] * gradients @ to_moving[:3, :3], 0

    return fit


def parallel_edges(pair: ScanPair, points_mm: Array) -> Similarity:
    """The mean squared cosine between the two scans' gradients (normalised gradient fields)."""
    normals, _ = _directions(_gradients(pair.reference, points_mm)[0])

    def fit(to_moving: Array) -> tuple[float, Array, Array]:
        turn = to_moving[:3, :3]
        gradients, hessians = _gradients(pair.moving, carried(to_moving, points_mm))
        others, lengths = _directions(gradients @ turn)
        cosines = np.einsum("pa,pa->p", normals, others)[:, None]
        by_gradient = 2 * cosines * (normals - cosines * others) / lengths
        force = np.einsum("pa,apb->pb", by_gradient @ turn.T, hessians) @ turn
        return float(np.mean(cosines**2)), force, 2 * cosines * np.cross(normals, others)

    return fit


def parallelism(pair: ScanPair, points_mm: Array, transforms: list[Array]) -> Array:
    """The squared cosine at each point under each `to_moving` (transforms × points)."""
    normals, _ = _directions(_gradients(pair.reference, points_mm)[0])
    others = [_gradients(pair.moving, carried(to_moving, points_mm))[0] @ to_moving[:3, :3] for to_moving in transforms]
    return np.einsum("pa,tpa->tp", normals, _directions(np.array(others))[0]) ** 2


def likely_starts(pair: ScanPair) -> list[Array]:
    """Rough values of `to_moving`, from every shift at a few nods of the head. The scans' origins play no part."""
    from scipy import fft

    reference, moving = pair.reference, pair.moving
    size = [fft.next_fast_len(a + b, real=True) for a, b in zip(reference.grid.shape, moving.grid.shape, strict=True)]
    fixed = fft.rfftn(_orientations(reference), size, axes=(1, 2, 3))
    indices = np.indices(moving.grid.shape).reshape(3, -1).T
    starts = []
    for pitch_deg in _PITCHES_DEG:
        # The moving scan, nodded about its centre and read along the reference's axes.
        lattice = reference.grid.affine.copy()
        lattice[:3, 3] = moving.grid.centre_mm - lattice[:3, :3] @ indices.mean(axis=0)
        lattice = rigid((0, 0, 0), np.radians([pitch_deg, 0, 0]), moving.grid.centre_mm) @ lattice
        turned = read_at(moving, carried(lattice, indices))[0].reshape(moving.grid.shape)
        spectrum = fft.rfftn(_orientations(Volume(turned, moving.grid)), size, axes=(1, 2, 3))
        votes = fft.irfftn((fixed * spectrum.conj()).sum(axis=0), size)
        for _ in range(_PEAKS):
            peak = np.array(np.unravel_index(votes.argmax(), size))
            votes[np.ix_(*((peak[:, None] + np.arange(-3, 4)) % np.array(size)[:, None]))] = -np.inf
            lag = np.where(peak < reference.grid.shape, peak, peak - size)
            starts.append(lattice @ rigid(-lag) @ np.linalg.inv(reference.grid.affine))
    return starts


def _gradients(volume: Volume, points_mm: Array) -> tuple[Array, Array]:
    """Central differences (n×3) and their own gradients (3×n×3).

    The interpolant's own slope jumps at each voxel, so two scans would seem to agree best where their grids coincide.
    """
    steps_mm = volume.grid.spacing_mm[::-1]
    around_mm = points_mm + np.stack([np.diag(steps_mm), -np.diag(steps_mm)])[:, :, None]
    values, slopes = read_at(volume, around_mm.reshape(-1, 3))
    values, slopes = values.reshape(2, 3, -1), slopes.reshape(2, 3, -1, 3)
    return (values[0] - values[1]).T / (2 * steps_mm), (slopes[0] - slopes[1]) / (2 * steps_mm[:, None, None])


def _directions(gradients: Array) -> tuple[Array, Array]:
    """Unit vectors, which fade where the slope is no more than noise, and the lengths that were divided out."""
    lengths = np.sqrt(np.einsum("...a,...a->...", gradients, gradients) + _NOISE_SLOPE_PER_MM**2)[..., None]
    return gradients / lengths, lengths


def _orientations(volume: Volume) -> Array:
    """Six channels whose product with another scan's is the squared cosine between the edges, less its chance value."""
    slopes = np.gradient(np.pad(volume.voxels, 1, "edge"), *volume.grid.spacing_mm.tolist())
    normals = np.moveaxis(_directions(np.stack([*slopes], axis=-1)[1:-1, 1:-1, 1:-1])[0], -1, 0)
    squares = normals**2
    return np.concatenate([squares - squares.mean(axis=0), 2**0.5 * normals * np.roll(normals, 1, axis=0)])


def distinctness(pair: ScanPair, to_moving: Array) -> float:
    """How much better the edges line up than a few millimetres away, along the least telling axis, at the least.

    It is near 0 where two outlines merely resemble each other, since it takes fine detail to lose a match so soon.
    """
    points_mm = pair.points(to_moving, 1500)
    if not len(points_mm):
        return -np.inf
    shifts_mm = np.diag(_AWAY_SIGMAS * pair.sigma_mm[::-1])
    beside = [to_moving @ rigid(shift) for shift in (*shifts_mm, *-shifts_mm)]
    here, *there = parallelism(pair, points_mm, [to_moving, *beside])
    losses = here - np.reshape(there, (2, 3, -1)).mean(axis=0)
    return float(_lower_bound(losses, points_mm, standard_errors=2).min())


def surely_improves(pair: ScanPair, to_moving: Array) -> bool:
    """Whether `to_moving` lines the edges up better than the identity does, by more than a chance fit would."""
    points_mm = pair.points(to_moving, 10_000)
    if not len(points_mm):
        return False
    after, before = parallelism(pair, points_mm, [to_moving, np.eye(4)])
    return bool(_lower_bound(after - before, points_mm, standard_errors=3.5) > 0)


def _lower_bound(values: Array, points_mm: Array, standard_errors: float) -> Array:
    """Of the mean over the last axis. Neighbouring points say the same, so the error is that between regions."""
    regions = [np.arange(len(points_mm))]
    for _ in range(_HALVINGS):
        regions = [half for region in regions for half in _halves(region, points_mm[region])]
    means = np.array([values[..., region].mean(axis=-1) for region in regions])
    return means.mean(axis=0) - standard_errors * means.std(axis=0, ddof=1) / np.sqrt(len(means))


def _halves(region: Array, points_mm: Array) -> list[Array]:
    return np.array_split(region[np.argsort(points_mm[:, points_mm.var(axis=0).argmax()])], 2)
