"""Effective resolution: the shortest wavelength at which a grid is coherent with ship tracks."""

import numpy as np
import pandas as pd
from scipy import fft, signal

from oceangrid.numerics.jit import Array
from oceangrid.tracks.geometry import MAX_POINT_SPACING_KM, list_track_geometries
from oceangrid.validation.breakdown import get_predictions

SEGMENT_SAMPLE_COUNT = 64
MIN_SEGMENT_COUNT = 8  # the coherence estimate of a single segment is always 1


def _compute_mean_power(spectra: Array) -> Array:
    return np.mean(abs(spectra) ** 2, axis=0) + 1e-30


def compute_along_track_spectra(withheld: pd.DataFrame, spacing_km: float) -> pd.DataFrame:
    """Estimate each grid's coherence and error-to-signal power ratio by Welch's method.

    Segments overlap by half, and are detrended and Hann-tapered. The table is empty if there are
    fewer than `MIN_SEGMENT_COUNT`.
    """
    predictions = get_predictions(withheld)
    tracks = [track for track in list_track_geometries(withheld) if track.is_ordered]
    values = np.array([withheld.value, *predictions.values()])
    median_steps_km = [np.median(track.step_km) for track in tracks]
    step_km = max(spacing_km, float(np.median(median_steps_km or [0])))
    segments = []
    for track in tracks:
        along_km = track.along_track_km
        gaps = np.flatnonzero(track.step_km > max(MAX_POINT_SPACING_KM, 3 * step_km)) + 1
        for run_km in np.split(along_km, gaps):
            sample_km = np.arange(run_km[0], run_km[-1], step_km)
            if len(sample_km) >= SEGMENT_SAMPLE_COUNT:
                series = [np.interp(sample_km, along_km, row) for row in values[:, track.rows]]
                windows = np.lib.stride_tricks.sliding_window_view(series, SEGMENT_SAMPLE_COUNT, 1)
                segments += list(windows[:, :: SEGMENT_SAMPLE_COUNT // 2].swapaxes(0, 1))
    segments = [segment for segment in segments if not np.isnan(segment).any()]
    if len(segments) < MIN_SEGMENT_COUNT:
        return pd.DataFrame(columns=["grid", "wavelength_km", "coherence", "error_to_signal"])
    taper = signal.get_window("hann", SEGMENT_SAMPLE_COUNT)
    spectra = fft.rfft(signal.detrend(segments) * taper)[..., 1:]
    measured, predicted = spectra[:, :1], spectra[:, 1:]
    measured_power = _compute_mean_power(measured)
    cross_power = abs(np.mean(measured * predicted.conj(), axis=0)) ** 2
    coherence = cross_power / (measured_power * _compute_mean_power(predicted))
    error_ratio = _compute_mean_power(predicted - measured) / measured_power
    wavelengths_km = SEGMENT_SAMPLE_COUNT * step_km / np.arange(1, SEGMENT_SAMPLE_COUNT // 2 + 1)
    index = pd.MultiIndex.from_product(
        [predictions, wavelengths_km], names=["grid", "wavelength_km"]
    )
    columns = {"coherence": coherence.ravel(), "error_to_signal": error_ratio.ravel()}
    return pd.DataFrame(columns, index).reset_index()


def estimate_resolution_km(spectrum: pd.DataFrame) -> float:
    """Interpolate the wavelength at which one grid's coherence first falls to 0.5; else NaN."""
    below_half = np.flatnonzero(spectrum.coherence < 0.5)
    if not len(below_half) or below_half[0] == 0:
        return np.nan
    bracket = spectrum.iloc[[below_half[0], below_half[0] - 1]]
    return float(np.exp(np.interp(0.5, bracket.coherence, np.log(bracket.wavelength_km))))
