"""Serialization of a survey route as GeoJSON and GPX."""

import json
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from oceangrid.numerics.jit import Array


def _split_at_antimeridian(lon: Array, lat: Array) -> list[list[list[float]]]:
    """Split a line with continuous longitudes into segments within -180 to 180 degrees."""
    offsets = 360 * np.floor((lon + 180) / 360)
    segments = [[[lon[0] - offsets[0], lat[0]]]]
    for index in range(1, len(lon)):
        previous = index - 1
        if offsets[index] != offsets[previous]:
            crossing_lon = max(offsets[index], offsets[previous]) - 180
            fraction = (crossing_lon - lon[previous]) / (lon[index] - lon[previous])
            crossing_lat = lat[previous] + fraction * (lat[index] - lat[previous])
            segments[-1].append([crossing_lon - offsets[previous], crossing_lat])
            segments.append([[crossing_lon - offsets[index], crossing_lat]])
        segments[-1].append([lon[index] - offsets[index], lat[index]])
    return segments


def encode_geojson(line: pd.DataFrame, properties: dict[str, Any]) -> bytes:
    """Encode a line (columns lon, lat) as one feature, split at the antimeridian."""
    segments = _split_at_antimeridian(line.lon.to_numpy(), line.lat.to_numpy())
    feature = {
        "type": "Feature",
        "properties": properties | {"comment": "Not for navigation."},
        "geometry": {
            "type": "MultiLineString",
            "coordinates": [np.round(segment, 6).tolist() for segment in segments],
        },
    }
    return json.dumps({"type": "FeatureCollection", "features": [feature]}).encode()


def encode_gpx(waypoints: pd.DataFrame) -> bytes:
    """Encode waypoints (columns lon, lat) as one GPX 1.1 route."""
    root = ElementTree.Element(
        "gpx", version="1.1", creator="oceangrid", xmlns="http://www.topografix.com/GPX/1/1"
    )
    route = ElementTree.SubElement(root, "rte")
    ElementTree.SubElement(route, "name").text = "oceangrid survey"
    ElementTree.SubElement(route, "desc").text = "Legs are great circles. Not for navigation."
    for number, waypoint in enumerate(waypoints.itertuples(), 1):
        element = ElementTree.SubElement(
            route, "rtept", lat=f"{waypoint.lat:.6f}", lon=f"{waypoint.lon:.6f}"
        )
        ElementTree.SubElement(element, "name").text = f"WP{number:02}"
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)
