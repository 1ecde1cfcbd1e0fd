"""Along-track spectra."""

import numpy as np
import pandas as pd
import pytest

from oceangrid.validation.spectra import compute_along_track_spectra, estimate_resolution_km


def test_coherence_matches_signal_to_noise_ratio():
    truth, noise = np.random.default_rng(0).normal(size=(2, 8000))
    columns = {"lon": np.arange(8000) / 111.195, "lat": 0.0, "track": "a", "time": pd.NaT}
    withheld = pd.DataFrame(columns | {"value": truth, "grid:a": truth + noise / 2})
    spectrum = compute_along_track_spectra(withheld, 1.0)
    assert spectrum.coherence.mean() == pytest.approx(0.8, abs=0.02)
    assert spectrum.error_to_signal.mean() == pytest.approx(0.25, abs=0.02)
    assert compute_along_track_spectra(withheld[:100], 1.0).empty


def test_resolution_is_interpolated_in_log_wavelength():
    spectrum = pd.DataFrame({"wavelength_km": [32, 16, 4], "coherence": [0.9, 0.7, 0.3]})
    assert estimate_resolution_km(spectrum) == pytest.approx(8)
    assert np.isnan(estimate_resolution_km(spectrum[:2]))
