"""In-memory unpacking of gzip, bzip2, xz, tar and zip files. Nothing is written to disk."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from oceangrid.errors import InputError
from oceangrid.formats.unsupported import validate_supported
from oceangrid.storage.path import StoragePath

MAX_MEMBER_BYTES = 4 * 2**30
MAX_MEMBER_COUNT = 100_000
# An archive is refused if it expands beyond both of these.
MAX_EXPANSION_RATIO = 200
MIN_EXPANSION_LIMIT_BYTES = 256 * 2**20
_READ_BYTES = 2**24
_ZIP_SIGNATURE = b"PK\x03\x04"
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}


@dataclass(frozen=True, repr=False)
class ArchiveMember(StoragePath):
    """An unpacked file, whose URL treats its archive as a directory."""

    data: bytes = field(default=b"", compare=False)

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.data)

    def read_head(self) -> bytes:
        return self.data[:8192]

    def get_local_file(self) -> str | IO[bytes]:
        return self.open()

    def is_directory(self) -> bool:
        return False

    @property
    def size(self) -> int:
        return len(self.data)


def is_archive(head: bytes) -> bool:
    """Return whether a file that starts with `head` is compressed, a zip file or a tar file."""
    return head.startswith(_ZIP_SIGNATURE) or _is_tar(head) or bool(_find_decompressor(head))


def remove_compression_suffix(name: str) -> str:
    """Return `name` without a final .gz, .bz2 or .xz."""
    return re.sub(r"(?i)\.(gz|bz2|xz)$", "", name)


def iterate_members(
    file: StoragePath, predicate: Callable[[str], bool], head_bytes: int | None = None
) -> Iterator[StoragePath]:
    """Yield a plain file itself, a compressed one unpacked, or the members that `predicate` names.

    With `head_bytes`, only that many bytes of each member are unpacked.
    """
    with file.translate_read_errors():
        if is_archive(head := file.read_head()):
            validate_supported(file, head)
            yield from _Unpacker(file, head_bytes).iterate_members(head, predicate)
        else:
            yield file


def _is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def _find_decompressor(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    matches = (opener for signature, opener in _DECOMPRESSORS.items() if re.match(signature, head))
    return next(matches, None)


class _Unpacker:
    """Unpacks one archive, within the limits on expansion."""

    def __init__(self, archive: StoragePath, head_bytes: int | None) -> None:
        self.archive = archive
        self.head_bytes = head_bytes
        self.member_count = 0
        self.remaining_bytes = max(MIN_EXPANSION_LIMIT_BYTES, MAX_EXPANSION_RATIO * archive.size)

    def iterate_members(
        self, head: bytes, predicate: Callable[[str], bool]
    ) -> Iterator[ArchiveMember]:
        with self.archive.open() as stream:
            if head.startswith(_ZIP_SIGNATURE):
                with zipfile.ZipFile(stream) as archive:
                    for entry in archive.infolist():
                        self._count_member(entry.file_size)
                        if not entry.is_dir() and predicate(entry.filename):
                            yield self._read_member(entry.filename, archive.open(entry))
                return
            decompressor = _find_decompressor(head)
            unpacked = decompressor(stream) if decompressor else stream
            is_tar = _is_tar(unpacked.read(512))
            unpacked.seek(0)
            if not is_tar:
                url = remove_compression_suffix(self.archive.url)
                yield ArchiveMember(url, data=self._read_unknown_size(unpacked))
                return
            with tarfile.open(fileobj=unpacked, mode="r:") as tar:
                for item in tar:
                    self._count_member(item.size)
                    if item.isfile() and predicate(item.name) and (data := tar.extractfile(item)):
                        yield self._read_member(item.name, data)
            self._read_unknown_size(unpacked)  # verifies the compressed stream's final checksum

    def _read_member(self, name: str, stream: IO[bytes]) -> ArchiveMember:
        url = f"{self.archive.url}/{name.removeprefix('./')}"
        decompressor = _find_decompressor(stream.read(16))
        stream.seek(0)
        if decompressor:
            data = self._read_unknown_size(decompressor(stream))
            return ArchiveMember(remove_compression_suffix(url), data=data)
        return ArchiveMember(url, data=stream.read(self.head_bytes or -1))

    def _read_unknown_size(self, stream: IO[bytes]) -> bytes:
        if self.head_bytes:
            return stream.read(self.head_bytes)
        data = bytearray()
        while block := stream.read(_READ_BYTES):
            data += block
            self.remaining_bytes -= len(block)
            self._validate_limits(len(data))
        return bytes(data)

    def _count_member(self, size: int) -> None:
        self.member_count += 1
        self.remaining_bytes -= size
        self._validate_limits(size)

    def _validate_limits(self, member_bytes: int) -> None:
        is_too_large = self.remaining_bytes < 0 or member_bytes > MAX_MEMBER_BYTES
        if is_too_large or self.member_count > MAX_MEMBER_COUNT:
            raise InputError(
                f"{self.archive} expands too far: the limits are {MAX_EXPANSION_RATIO} times its "
                f"size, {MAX_MEMBER_BYTES // 2**30} GiB for one file and {MAX_MEMBER_COUNT:,} "
                "files. If it is valid, unpack it first."
            )
