"""Position outliers along a track."""

import numpy as np
from scipy import ndimage

from oceangrid.numerics.jit import Array
from oceangrid.tracks.geometry import TrackGeometry

MAX_SPEED_KM_PER_SECOND = 0.02  # 39 knots
_MAX_OUTLIER_RUN = 5  # up to this many consecutive position outliers are detected


def find_impossible_positions(track: TrackGeometry) -> Array:
    """Mask the points on a detour that is too long or too fast for a ship."""
    is_outlier = np.zeros(len(track.rows), bool)
    if len(is_outlier) <= 2 * _MAX_OUTLIER_RUN or not track.is_ordered:
        return is_outlier
    window = 2 * _MAX_OUTLIER_RUN + 1
    padded_steps = np.r_[track.step_km, track.step_km[-1]]
    median_step_km = ndimage.median_filter(padded_steps, 2 * window, mode="mirror")
    max_offset_km = np.maximum(3.0, 2 * _MAX_OUTLIER_RUN * median_step_km)
    if (track.step_km > 0.5 * max_offset_km[1:]).any():
        median_xyz = [
            ndimage.median_filter(axis.copy(), window, mode="nearest") for axis in track.xyz.T
        ]
        offset_km = np.linalg.norm(track.xyz - np.transpose(median_xyz), axis=1)
        padded = np.pad(track.xyz, ((_MAX_OUTLIER_RUN, _MAX_OUTLIER_RUN), (0, 0)), "edge")
        displacement_km = np.linalg.norm(padded[window - 1 :] - padded[: 1 - window], axis=1)
        is_outlier = (offset_km > max_offset_km) & (offset_km > displacement_km)
    if track.seconds is not None:
        # Times are often rounded to the minute, and an aircraft's median speed is high.
        speed = track.step_km / (np.diff(track.seconds) + 60)
        max_speed = max(MAX_SPEED_KM_PER_SECOND, 5 * np.median(speed))
        is_fast = (speed > max_speed) & (track.step_km > 1)
        direct_km = np.linalg.norm(track.xyz[2:] - track.xyz[:-2], axis=1)
        # A fast step without a detour is an error of the timestamp only.
        is_detour = np.minimum(track.step_km[:-1], track.step_km[1:]) > direct_km
        is_outlier[1:-1] |= is_fast[:-1] & is_fast[1:] & is_detour
    return is_outlier
