"""Local paths and fsspec URLs: the only module that opens them."""

import glob
import hashlib
import json
import mimetypes
import os
import posixpath
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import fsspec
from filelock import FileLock
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from oceangrid.errors import InputError, OceangridError, OutputError
from oceangrid.storage import http_requests, s3_requests
from oceangrid.storage.redaction import (
    format_exception_summary,
    remove_credential_parameters,
    remove_user_info,
    split_query,
)
from oceangrid.storage.redaction import redact_secrets as redact_secrets

_SCHEME = re.compile(r"[a-z][a-z0-9+]+(://|::)", re.IGNORECASE)
_CHANGE_KEYS = ("size", "mtime", "created", "ETag", "Last-Modified", "md5Hash", "etag")
# Files that identify a directory on a host that cannot list it.
_DIRECTORY_MARKERS = ("zarr.json", ".zgroup", "oceangrid.json", "manifest.json")
_HEAD_BYTES = 8192
_MAX_UPDATE_ATTEMPTS = 20
_UPLOAD_CONCURRENCY = 10

type FileInfo = dict[str, Any]


def compute_digest(value: Any) -> str:
    """Return a stable SHA-256 hash of a JSON-serialisable value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


@dataclass(frozen=True, repr=False)
class StoragePath:
    """An absolute local path or an fsspec URL, whose `str` and `repr` contain no secrets.

    Instances are picklable and hold no connection, so they can be sent to workers. Only `glob`
    treats wildcard characters as a pattern.

    Parameters
    ----------
    url : str
        The absolute path or the URL, including any credentials and query. `from_path` builds it
        from user input.
    options : mapping, optional
        fsspec storage options. Derived paths inherit them, and equality ignores them.
    """

    url: str
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def from_path(
        cls, path: str | os.PathLike[str] | StoragePath, base: StoragePath | None = None
    ) -> StoragePath:
        """Resolve a path or URL.

        Parameters
        ----------
        path : str, os.PathLike or StoragePath
            A URL, or a local path, in which ``~`` is expanded. Symbolic links keep their names.
        base : StoragePath, optional
            The directory that a relative `path` starts from. By default, the working directory.

        Returns
        -------
        StoragePath
        """
        if isinstance(path, StoragePath):
            return path
        text = os.fspath(path).removeprefix("file://")
        if _SCHEME.match(text):
            return cls(text.rstrip("/"))
        local_path = Path(text).expanduser()
        if base is not None and not local_path.is_absolute():
            return cls.from_path((base / text).url).with_storage_options(base.options)
        return cls(os.path.abspath(local_path))  # noqa: PTH100 (resolve() would follow links)

    def with_storage_options(self, options: Mapping[str, Any] | None) -> StoragePath:
        """Return this path with fsspec `options`, or unchanged if they are empty."""
        return replace(self, options=dict(options)) if options else self

    def __str__(self) -> str:
        return self.url if self.is_local else remove_user_info(self._split_query()[0])

    def __repr__(self) -> str:
        return f"StoragePath({str(self)!r})"

    def __truediv__(self, name: str) -> StoragePath:
        base, query = self._split_query()
        return StoragePath(f"{base}/{name}{query}", self.options)

    def _split_query(self) -> tuple[str, str]:
        return (self.url, "") if self.is_local else split_query(self.url)

    @property
    def name(self) -> str:
        """The last component, without any query."""
        return Path(str(self)).name

    @property
    def query_tag(self) -> str:
        """Eight hex digits that identify the URL's query, apart from credentials; "" if none."""
        query = remove_credential_parameters(self._split_query()[1])
        return compute_digest(query)[:8] if query else ""

    @property
    def parent(self) -> StoragePath:
        """The directory that contains this path."""
        base, query = self._split_query()
        url = str(Path(base).parent) if self.is_local else base.rpartition("/")[0] + query
        return StoragePath(url, self.options)

    @property
    def is_local(self) -> bool:
        """Whether this is a path of the local file system."""
        return not _SCHEME.match(self.url)

    @property
    def is_s3(self) -> bool:
        """Whether this is an S3 URL."""
        return self.url.startswith(("s3://", "s3a://"))

    @property
    def is_http(self) -> bool:
        """Whether this is an HTTP or HTTPS URL."""
        return self.url.startswith(("http://", "https://"))

    def _build_options(self) -> dict[str, Any]:
        options = {"use_listings_cache": False, **self.options}
        if self.is_s3:
            return s3_requests.add_s3_options(options)
        return http_requests.add_http_options(options) if self.is_http else options

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        """The fsspec file system. It caches no listing, and retries transient failures."""
        if self.is_local:
            return fsspec.filesystem("file")
        return fsspec.core.url_to_fs(self.url, **self._build_options())[0]

    @property
    def path(self) -> str:
        """The name of this path within `fs`."""
        if self.is_local:
            return self.url
        return fsspec.core.url_to_fs(self.url, **self._build_options())[1]

    def _from_filesystem_path(self, path: str) -> StoragePath:
        if self.is_local:
            return StoragePath(path, self.options)
        if "::" not in self.url:
            return StoragePath(self.fs.unstrip_protocol(path), self.options)
        outer, _, inner = self.url.partition("::")
        return StoragePath(f"{outer.partition('://')[0]}://{path}::{inner}", self.options)

    def contains(self, other: StoragePath) -> bool:
        """Return whether `other` is this path or lies inside it, following symbolic links."""
        outer, inner = (os.path.realpath(p.url) if p.is_local else p.url for p in (self, other))
        return f"{inner}/".startswith(f"{outer.rstrip('/')}/")

    def _find_info(self) -> FileInfo | None:
        """Return the metadata, or None if absent. Any other failure raises."""
        try:
            return dict(self.fs.info(os.path.realpath(self.url) if self.is_local else self.path))
        except NotADirectoryError:
            return None
        except FileNotFoundError as error:
            if isinstance(cause := http_requests.translate_http_error(error), FileNotFoundError):
                return None
            raise cause from None

    def exists(self) -> bool:
        """Return whether a file or directory is here. A denied or failed request raises."""
        return self._find_info() is not None

    def is_readable(self) -> bool:
        """Return `exists`, or False if denied: without list permission, S3 denies absent keys."""
        try:
            return self.exists()
        except PermissionError:
            return False

    def is_directory(self) -> bool:
        """Return whether this is a directory. Listing is not required for Zarr or an output."""
        try:
            info = self._find_info()
        except PermissionError:
            if self.is_local or not self._has_directory_marker():
                raise
            return True
        if self.is_http and (info is None or info.get("mimetype") == "text/html"):
            return self._has_directory_marker()
        return info is not None and info["type"] == "directory"

    def _has_directory_marker(self) -> bool:
        # Some HTTP hosts answer every path with an HTML page.
        for name in _DIRECTORY_MARKERS:
            with suppress(PermissionError):
                info = (self / name)._find_info()
                if info is not None and info.get("mimetype") != "text/html":
                    return True
        return False

    def list_children(self) -> list[StoragePath]:
        """Return this directory's entries, sorted by name, without hidden files."""
        if self.is_http or (self.is_local and not self.is_directory()):
            return []
        try:
            paths = self.fs.ls(self.path, detail=False)
        except FileNotFoundError:
            return []
        children = (self._from_filesystem_path(path.rstrip("/")) for path in sorted(paths))
        return [child for child in children if not child.name.startswith(".") and child != self]

    def glob(self) -> list[StoragePath]:
        """Return the paths that match this pattern. An existing directory's name is literal."""
        root, pattern = self.parent, self.path
        while "[" in root.name or "[" in root.parent.url:
            if root.is_directory():
                pattern = glob.escape(root.path) + pattern.removeprefix(root.path)
                break
            root = root.parent
        return [self._from_filesystem_path(path) for path in sorted(self.fs.glob(pattern))]

    def list_files(self) -> dict[str, FileInfo]:
        """Return the fsspec metadata of each file below this directory, by relative path.

        Hidden files are left out.
        """
        with self.translate_read_errors(OutputError):
            listing = self.fs.find(self.path, detail=True)
        root = self.path
        files = {posixpath.relpath(path, root): info for path, info in listing.items()}
        return {name: info for name, info in files.items() if "/." not in f"/{name}"}

    def read_file_infos(self) -> dict[str, FileInfo]:
        """Return the metadata of this file (key "."), or of each file below this directory.

        The result is empty for a directory on an HTTP host, which cannot be listed.
        """
        with self.translate_read_errors():
            if self.is_http and self.is_directory():
                return {}
            try:
                info = self._find_info()
                if info is None:
                    raise FileNotFoundError
                if info["type"] != "directory":
                    return {".": info}
                listing = self.fs.find(self.path, detail=True)
            except PermissionError:
                if self.is_local or not self._has_directory_marker():
                    raise
                return {}
        root = self.path
        return {posixpath.relpath(path, root): listing[path] for path in sorted(listing)}

    def compute_fingerprint(self, infos: Mapping[str, FileInfo] | None = None) -> str:
        """Hash the URL and the metadata of this file, or of all files in this directory.

        Parameters
        ----------
        infos : mapping, optional
            The result of `read_file_infos`, if it has been read.

        Returns
        -------
        str
            A hash that changes when the content does, and also after a copy or `chmod`. It is
            random where the store gives neither a modification time nor a checksum.
        """
        infos = self.read_file_infos() if infos is None else infos
        rows = [[info.get(key) for key in _CHANGE_KEYS] for info in infos.values()]
        if not rows or not all(any(row[1:]) for row in rows):
            return uuid.uuid4().hex
        return compute_digest([str(self) + self._split_query()[1], rows])

    @property
    def size(self) -> int:
        """The file's size in bytes."""
        size = self.fs.size(self.path)
        return len(self.read_bytes()) if size is None else int(size)

    def open(self) -> IO[bytes]:
        """Open the file for binary reading."""
        return self.fs.open(self.path, "rb")

    def read_head(self) -> bytes:
        """Return the first 8 KiB, from which a format is detected."""
        # A remote file's default block is far larger.
        is_remote = self.is_s3 or self.is_http
        with self.fs.open(self.path, block_size=_HEAD_BYTES) if is_remote else self.open() as file:
            return file.read(_HEAD_BYTES)

    def get_local_file(self) -> str | IO[bytes]:
        """Return a local path of this file, downloading a remote one to a temporary directory."""
        if self.is_local:
            return self.url
        # fsspec keeps one cache for each set of arguments, so a changed file is fetched again.
        cache = fsspec.filesystem("simplecache", fs=self.fs, identity=self.compute_fingerprint())
        return cache.open(self.path).name

    def read_bytes(self) -> bytes:
        """Return the file's content."""
        return bytes(self.fs.cat_file(self.path))

    def read_optional_bytes(self) -> bytes | None:
        """Return the file's content, or None if it does not exist."""
        try:
            return self.read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None

    def read_json(self) -> Any:
        """Return the file's parsed JSON content."""
        return json.loads(self.read_bytes())

    def _get_upload_parameters(self) -> dict[str, str]:
        content_type = mimetypes.guess_file_type(self.name)[0]
        return {"ContentType": content_type} if content_type and self.is_s3 else {}

    def write_bytes(self, data: bytes) -> None:
        """Write a file atomically, with its parent directories and, on S3, its content type."""
        with self.translate_write_errors():
            if not self.is_local:
                self.fs.pipe_file(self.path, data, **self._get_upload_parameters())
                return
            target = Path(self.url)
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
            try:
                temporary.write_bytes(data)
                temporary.replace(target)
            finally:
                temporary.unlink(missing_ok=True)

    def write_json(self, value: Any) -> None:
        """Write `value` as JSON, atomically."""
        self.write_bytes(encode_json(value))

    def update_atomically(self, update: Callable[[bytes | None], bytes | None]) -> None:
        """Read, modify and write this file without losing a concurrent update.

        A local file is locked. On S3 the write is conditional, and repeated after a conflict.
        Other stores get a plain write.

        Parameters
        ----------
        update : callable
            Maps the current content (None if absent) to the new content (None to leave it).
            It may be called several times.
        """
        with self.translate_write_errors():
            if self.is_s3:
                return self._update_conditionally(update)
            lock_path = (self.parent / f".{self.name}.lock").url
            with FileLock(lock_path) if self.is_local else nullcontext():
                if (data := update(self.read_optional_bytes())) is not None:
                    self.write_bytes(data)
        return None

    def _update_conditionally(self, update: Callable[[bytes | None], bytes | None]) -> None:
        for _ in range(_MAX_UPDATE_ATTEMPTS):
            info = self._find_info()  # first, so that the content is no older than the ETag
            data = update(self.read_optional_bytes() if info else None)
            etag = info["ETag"] if info else None
            parameters = self._get_upload_parameters()
            if data is None or s3_requests.put_if_unchanged(
                self.fs, self.path, data, etag, **parameters
            ):
                return
        raise OSError(f"{_MAX_UPDATE_ATTEMPTS} conditional writes met a conflict")

    @contextmanager
    def write_atomically(self) -> Iterator[Path]:
        """Yield a local temporary path, which becomes this file unless the block raises."""
        with self.translate_write_errors():
            parent = Path(self.url).parent if self.is_local else None
            if parent:
                parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".oceangrid-", dir=parent) as directory:
                yield (temporary := Path(directory) / self.name)
                if self.is_local:
                    temporary.replace(self.url)
                else:
                    options = {"max_concurrency": _UPLOAD_CONCURRENCY} if self.is_s3 else {}
                    self.fs.put_file(str(temporary), self.path, **options)

    def copy_to(self, target: StoragePath) -> None:
        """Copy within one file system: on the server, or as a hard link where supported."""
        with target.translate_write_errors():
            if not self.is_local:
                self.fs.cp_file(self.path, target.path)
                return
            Path(target.url).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(self.url, target.url)
            except OSError:
                target.write_bytes(self.read_bytes())

    def remove(self) -> None:
        """Delete this file or directory, if it exists. Only for what oceangrid wrote."""
        with self.translate_write_errors(), suppress(FileNotFoundError):
            if not self.is_local:
                self._delete_remote_files(self.fs.find(self.path))
            elif Path(self.url).is_dir():
                shutil.rmtree(self.url)
            else:
                Path(self.url).unlink()

    def remove_children(self, names: Collection[str]) -> None:
        """Delete the files and directories `names` of this directory, with one remote listing."""
        if self.is_local:
            for name in names:
                (self / name).remove()
            return
        with self.translate_write_errors():
            prefixes = tuple(f"{self.path}/{name}/" for name in names)
            paths = self.fs.find(self.path)
            self._delete_remote_files([path for path in paths if f"{path}/".startswith(prefixes)])

    def _delete_remote_files(self, paths: list[str]) -> None:
        # `fs.rm` would expand each name as a glob.
        if self.is_s3:
            s3_requests.delete_objects(self.fs, paths)
        else:
            for path in paths:
                self.fs.rm_file(path)

    def open_zarr_store(self, read_only: bool = False) -> Store:
        """Open this directory as a Zarr store."""
        if self.is_local:
            return LocalStore(self.url, read_only=read_only)
        if self.is_http:
            return http_requests.open_http_store(*self._split_query(), self._build_options())
        return FsspecStore.from_url(self.url, self._build_options(), read_only)

    def _summarise_error(self, error: Exception) -> str:
        message = str(error).replace(query, "") if (query := self._split_query()[1]) else None
        return format_exception_summary(Exception(message) if message else error)

    @contextmanager
    def translate_read_errors(self, kind: type[OceangridError] = InputError) -> Iterator[None]:
        """Convert any reader or file system error into an error of `kind` that names this path."""
        try:
            yield
        except OceangridError, MemoryError:
            raise
        except Exception as original:  # parsers and storage clients share no base class
            error = http_requests.translate_http_error(original)
            if isinstance(error, FileNotFoundError):
                raise kind(f"{self} does not exist.") from None
            hint = ""
            if self.is_local and not isinstance(error, PermissionError):
                hint = " It may be cut off or damaged."
            elif self.is_s3 and (isinstance(error, PermissionError) or "credentials" in str(error)):
                hint = " If it is public, set anon = true under [storage]."
            raise kind(f"Cannot read {self}: {self._summarise_error(error)}.{hint}") from None

    @contextmanager
    def translate_write_errors(self) -> Iterator[None]:
        """Convert any file system error into an OutputError that names this path."""
        try:
            yield
        except OceangridError, MemoryError:
            raise
        except Exception as error:  # storage clients share no base class
            raise OutputError(f"Cannot write {self}: {self._summarise_error(error)}.") from None


def encode_json(value: Any) -> bytes:
    """Return `value` as indented JSON. NaN and infinity are errors."""
    return json.dumps(value, indent=1, allow_nan=False).encode() + b"\n"
