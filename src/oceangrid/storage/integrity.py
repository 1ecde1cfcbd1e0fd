"""Verification of a version's files against its manifest and tile index."""

from enum import Enum, auto

from oceangrid.storage.checksums import Fault, find_faults, find_size_faults, verify_checksum
from oceangrid.storage.records import DamagedRecordError, Manifest, TileIndex
from oceangrid.storage.versions import Version


class Verification(Enum):
    """How files are verified."""

    SIZE = auto()  # one listing
    CHECKSUM = auto()  # by the store's own checksum where it has one, otherwise by reading
    CONTENT = auto()  # by reading


def find_version_faults(version: Version, verification: Verification) -> dict[str, Fault]:
    """Return the missing and damaged files of `version`, by relative path."""
    try:
        manifest = Manifest.read_optional(version.manifest)
    except DamagedRecordError:
        return {version.manifest.name: "damaged"}
    if manifest is None:
        return {version.manifest.name: "missing"}
    if version.tiles.name not in manifest.files:
        return {version.manifest.name: "damaged"}
    expected = dict(manifest.files)
    faults: dict[str, Fault] = {}
    if fault := verify_checksum(version.tiles, expected.pop(version.tiles.name)):
        faults[version.tiles.name] = fault
    else:
        expected |= TileIndex.read(version.tiles).shards
    if verification is Verification.SIZE:
        return faults | find_size_faults(expected, version.directory.list_files())
    has_etags = verification is Verification.CHECKSUM and version.directory.is_s3
    listing = version.directory.list_files() if has_etags else None
    return faults | find_faults(version.directory, expected, listing)


def find_part_faults(version: Version, manifest: Manifest, name: str) -> dict[str, Fault]:
    """Read the file or directory `name` of `version`, and return its faults."""
    expected = {
        path: checksum
        for path, checksum in manifest.files.items()
        if path.partition("/")[0] == name
    }
    return find_faults(version.directory, expected)


def format_faults(faults: dict[str, Fault]) -> list[str]:
    """Return one line for each fault, such as "missing: tiles.json"."""
    return [f"{fault}: {name}" for name, fault in faults.items()]
