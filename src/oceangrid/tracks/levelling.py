"""Estimation of each gravity track's bias and drift."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import cg

from oceangrid.numerics.jit import Array
from oceangrid.numerics.robust import compute_mad_scale, fit_huber_regression
from oceangrid.tracks.crossovers import Crossovers
from oceangrid.tracks.geometry import (
    GAP_KM,
    TrackGeometry,
    index_tracks,
    list_track_geometries,
)

type DegreeThresholds = tuple[tuple[float, int], ...]
type LinearSystem = tuple[sparse.csr_array, Array]

# Minimum length in km and point count for a linear and for a quadratic term. On a shorter track
# the polynomial would absorb real anomalies.
REFERENCE_DEGREE_THRESHOLDS = ((200.0, 20), (600.0, 50))
CROSSOVER_DEGREE_THRESHOLDS = ((30.0, 20), (600.0, 50))
PRIOR_STD_MGAL = (30.0, 10.0, 3.0)  # of the bias, drift and curvature coefficients
TIE_SPACING_KM = 25.0  # the correlation length of the reference's errors
_HUBER_LIMIT = 1.345
_MIN_SCALE_MGAL = 0.02
_ITERATION_COUNT = 12


def _build_legendre_basis(track: TrackGeometry, thresholds: DegreeThresholds) -> Array:
    """Evaluate the Legendre polynomials that `track` supports, in time or else in distance."""
    abscissa = track.along_track_km if track.seconds is None else track.seconds - track.seconds[0]
    length_km = track.step_km[track.step_km < GAP_KM].sum() if track.is_ordered else 0
    degree = sum(
        length_km >= min_length_km and len(abscissa) >= min_count
        for min_length_km, min_count in thresholds
    )
    return np.polynomial.legendre.legvander(2 * abscissa / max(abscissa.max(), 1e-9) - 1, degree)


def fit_reference_levelling(points: pd.DataFrame, by: str = "track", robust: bool = True) -> Array:
    """Fit a polynomial to the misfit to the reference of each group of column `by`.

    Returns the correction to subtract from each point, in mGal. `robust` selects the Huber loss.
    """
    misfit = (points.value - points.reference).to_numpy()
    correction = np.zeros(len(points))
    for track in list_track_geometries(points, by):
        basis = _build_legendre_basis(track, REFERENCE_DEGREE_THRESHOLDS)
        limit = _HUBER_LIMIT if robust else 1e9
        correction[track.rows] = basis @ fit_huber_regression(basis, misfit[track.rows], limit)
    return correction


def fit_crossover_levelling(
    points: pd.DataFrame, tracks: list[TrackGeometry], crossovers: Crossovers
) -> Array:
    """Fit all tracks jointly to each other and to the reference.

    One robust least-squares problem contains the crossovers, the ties to the reference and weak
    priors. Each type of equation is weighted by its own residual scale. Without a reference the
    priors give each connected network a mean bias of about zero. Returns the correction to
    subtract from each point, in mGal.
    """
    term_count = len(PRIOR_STD_MGAL)
    basis = np.zeros((len(points), term_count))
    track_index = index_tracks(tracks, len(points))
    tie_index = np.empty(len(points), int)
    tie_count = 0
    for track in tracks:
        track_basis = _build_legendre_basis(track, CROSSOVER_DEGREE_THRESHOLDS)
        basis[track.rows, : track_basis.shape[1]] = track_basis
        tie_index[track.rows] = tie_count + track.along_track_km // TIE_SPACING_KM
        tie_count = tie_index[track.rows[-1]] + 1

    def build_design(terms: Array, term_tracks: Array) -> sparse.csr_array:
        columns = (term_count * term_tracks[:, None] + np.arange(term_count)).ravel()
        row_starts = term_count * np.arange(len(terms) + 1)
        shape = len(terms), term_count * len(tracks)
        return sparse.csr_array((terms.ravel(), columns, row_starts), shape)

    systems: list[LinearSystem] = []
    if len(crossovers):
        crossover_basis = crossovers.interpolate(basis)
        first, second = (
            build_design(crossover_basis[:, side], track_index[crossovers.before[:, side]])
            for side in (0, 1)
        )
        systems.append((first - second, crossovers.compute_differences(points.value.to_numpy())))
    misfit = (points.value - points.reference).array
    table = pd.DataFrame(basis).assign(track_index=track_index, misfit=misfit)
    ties = table.groupby(tie_index).median().dropna()
    if len(ties):
        design = build_design(ties.iloc[:, :term_count].to_numpy(), ties.track_index.to_numpy(int))
        systems.append((design, ties.misfit.to_numpy()))
    coefficients = _solve_reweighted(systems, np.tile(PRIOR_STD_MGAL, len(tracks)))
    return np.einsum("pt,pt->p", basis, coefficients.reshape(-1, term_count)[track_index])


def _solve_reweighted(systems: list[LinearSystem], prior_std: Array) -> Array:
    """Solve `systems` jointly by iteratively reweighted least squares with the Huber loss."""
    coefficients = np.zeros(len(prior_std))
    for iteration in range(_ITERATION_COUNT if systems else 0):
        normal_matrix = sparse.diags_array(prior_std**-2.0)
        right_side = np.zeros(len(prior_std))
        limit = _HUBER_LIMIT if iteration else np.inf
        for design, target in systems:
            residual = abs(target - design @ coefficients)
            # An underdetermined system fits exactly, so its residuals understate the noise.
            min_scale = max(min(len(prior_std) / len(residual), 1) ** 2, _MIN_SCALE_MGAL)
            scale = max(compute_mad_scale(np.r_[residual, -residual]), min_scale)
            weights = np.minimum(1, limit * scale / (residual + 1e-12))
            weighted = design.T.multiply(weights / scale**2)
            normal_matrix = normal_matrix + weighted @ design
            right_side = right_side + weighted @ target
        jacobi = sparse.diags_array(1 / normal_matrix.diagonal())
        coefficients, _ = cg(
            normal_matrix, right_side, coefficients, rtol=1e-9, maxiter=2000, M=jacobi
        )
    return coefficients
