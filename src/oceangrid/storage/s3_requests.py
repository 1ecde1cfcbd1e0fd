"""S3 operations whose s3fs equivalents expand globs, drop errors or write unconditionally."""

from itertools import batched
from typing import Any

from fsspec import AbstractFileSystem

MAX_ATTEMPTS = 7
_MAX_DELETE_KEYS = 1000  # the limit of one DeleteObjects request
_CONFLICT_STATUSES = (404, 409, 412)  # deleted, being written, or changed since it was read


def add_s3_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with retries (jittered backoff), and without a HEAD before each GET."""
    retries = {"retries": {"max_attempts": MAX_ATTEMPTS, "mode": "standard"}}
    config = retries | options.get("config_kwargs", {})
    return {"max_concurrency": 1} | options | {"config_kwargs": config}


def delete_objects(filesystem: AbstractFileSystem, paths: list[str]) -> None:
    """Delete exactly the objects `paths` of one bucket. Raise OSError if any of them remains."""
    for batch in batched(paths, _MAX_DELETE_KEYS, strict=False):
        response = filesystem.call_s3(
            "delete_objects",
            Bucket=batch[0].partition("/")[0],
            Delete={"Objects": [{"Key": path.partition("/")[2]} for path in batch], "Quiet": True},
        )
        if errors := response.get("Errors"):
            raise OSError(
                f"{len(errors)} objects were not deleted, such as {errors[0]['Key']} "
                f"({errors[0]['Code']})"
            )


def put_if_unchanged(
    filesystem: AbstractFileSystem, path: str, data: bytes, etag: str | None, **parameters: str
) -> bool:
    """Write `data` if the object still has `etag` (None: is absent). Return whether it did."""
    condition = {"IfNoneMatch": "*"} if etag is None else {"IfMatch": etag}
    try:
        filesystem.pipe_file(path, data, **condition, **parameters)
    except OSError as error:
        response = getattr(error.__cause__, "response", None) or {}
        if response.get("ResponseMetadata", {}).get("HTTPStatusCode") in _CONFLICT_STATUSES:
            return False
        raise
    return True
