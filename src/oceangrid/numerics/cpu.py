"""Capabilities of the host processor."""

from llvmlite.binding import get_host_cpu_features


def cpu_has_bfloat16() -> bool:
    """Return whether the host processor has native bfloat16 instructions."""
    features = get_host_cpu_features()
    return any(features.get(name) for name in ("avx512bf16", "amx-bf16"))
