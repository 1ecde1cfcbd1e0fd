"""Checksums of stored files, and verification against them."""

import hashlib
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal, NamedTuple

from pydantic import PlainSerializer

from oceangrid.errors import OutputError
from oceangrid.storage.listing import FileInfo
from oceangrid.storage.path import StoragePath

READER_THREAD_COUNT = 8

type Fault = Literal["missing", "damaged"]


class Checksum(NamedTuple):
    """A file's size in bytes and CRC-32. On S3 also its MD5, which is what an ETag contains."""

    size: int
    crc32: int
    md5: str | None = None

    @classmethod
    def from_bytes(cls, data: bytes, with_md5: bool = False) -> Checksum:
        """Compute the checksum of `data`."""
        md5 = hashlib.md5(data, usedforsecurity=False).hexdigest() if with_md5 else None
        return cls(len(data), zlib.crc32(data), md5)

    def matches_etag(self, info: FileInfo) -> bool:
        """Return whether the store's own checksum in `info` shows the file to be intact."""
        return info.get("ETag", "").strip('"') == self.md5


# By path relative to a version's directory. Stored as [size, crc32] or [size, crc32, md5].
Checksums = dict[str, Annotated[Checksum, PlainSerializer(lambda c: list(c if c.md5 else c[:2]))]]


def compute_checksums(directory: StoragePath, names: list[str]) -> Checksums:
    """Read the files `names` of `directory`, and return their checksums."""

    def compute_checksum(name: str) -> Checksum:
        with (file := directory / name).translate_read_errors(OutputError):
            return Checksum.from_bytes(file.read_bytes(), file.is_s3)

    with ThreadPoolExecutor(READER_THREAD_COUNT) as pool:
        return dict(zip(names, pool.map(compute_checksum, names), strict=True))


def verify_checksum(file: StoragePath, expected: Checksum) -> Fault | None:
    """Read `file`, and return its fault if it has one. A failed request raises OutputError."""
    with file.translate_read_errors(OutputError):
        data = file.read_optional_bytes()
    if data is None:
        return "missing"
    return None if Checksum.from_bytes(data)[:2] == expected[:2] else "damaged"


def find_size_faults(expected: Checksums, listing: Mapping[str, FileInfo]) -> dict[str, Fault]:
    """Return the files that `listing` shows to be missing or of another size."""
    return {
        name: "damaged" if name in listing else "missing"
        for name, checksum in expected.items()
        if name not in listing or listing[name]["size"] != checksum.size
    }


def find_faults(
    directory: StoragePath, expected: Checksums, listing: Mapping[str, FileInfo] | None = None
) -> dict[str, Fault]:
    """Verify files, reading all but those whose ETag in `listing` matches their checksum."""
    names = [
        name
        for name, checksum in expected.items()
        if not (listing and name in listing and checksum.matches_etag(listing[name]))
    ]
    with ThreadPoolExecutor(READER_THREAD_COUNT) as pool:
        faults = pool.map(lambda name: verify_checksum(directory / name, expected[name]), names)
        return {name: fault for name, fault in zip(names, faults, strict=True) if fault}
