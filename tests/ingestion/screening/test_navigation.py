"""Position outliers."""

import numpy as np
import pandas as pd
from track_support import make_line, screen_tables


def test_clock_errors_are_accepted_and_fast_detour_is_flagged():
    table = make_line("a", lambda east_km, north_km: -5000 + north_km, count=801)
    minutes = np.arange(801) + 40 * (np.arange(801) % 60 < 4)
    table["time"] = pd.Timestamp("2001-01-01") + pd.to_timedelta(minutes, "min")
    table.loc[330, "lon"] += 0.025
    flags = screen_tables([table]).flag
    assert flags[flags != ""].to_dict() == {330: "impossible speed"}
