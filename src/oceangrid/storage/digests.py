"""JSON encoding, and hashes of values."""

import hashlib
import json
from typing import Any


def compute_digest(value: Any) -> str:
    """Return a stable SHA-256 hash of a JSON-serialisable value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def encode_json(value: Any) -> bytes:
    """Return `value` as indented JSON. NaN and infinity are errors."""
    return json.dumps(value, indent=1, allow_nan=False).encode() + b"\n"
