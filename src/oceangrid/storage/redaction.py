"""Removal of credentials from URLs, messages and exceptions."""

import os
import re

_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_MIN_SECRET_LENGTH = 8  # a shorter value would match ordinary text
# "user@" or "user:password@". A password may contain "/", so a port number is told apart.
_USER_INFO = re.compile(r"(?<=://)(?:[^/\s:?\[]*:(?!\d+[/?])[^\s?]*|[^/\s?]*)@")
# In an object store's URL, "?" is a wildcard if the rest looks like the end of a file name.
_QUERY = re.compile(r"https?://[^?]*\?|\?(?![^=\s]*[./*])(?=[^?\s])", re.IGNORECASE)
_URL_IN_TEXT = re.compile(r"[a-z][a-z0-9+]+://\S*|\S+\?\S*=\S*", re.IGNORECASE)
_CREDENTIAL_NAME = re.compile(
    r"sig|token|(^|api|access|shared).?key|secret|credential|passw|auth|expir|policy|^x-(amz|goog)-|^s[ekprstv]\w?$",
    re.IGNORECASE,
)


def remove_user_info(text: str) -> str:
    """Return `text` without the user name and password of any URL in it."""
    return _USER_INFO.sub("", text)


def split_query(url: str) -> tuple[str, str]:
    """Split a URL before the "?" of its query. The second part is "" if it has none."""
    if not (match := _QUERY.search(url)):
        return url, ""
    return url[: match.end() - 1], url[match.end() - 1 :]


def remove_credential_parameters(query: str) -> str:
    """Return the `name=value` parameters of a query whose names do not denote credentials."""
    parameters = (parameter.partition("=") for parameter in query.removeprefix("?").split("&"))
    return "&".join(
        f"{name}={value}"
        for name, _, value in parameters
        if value and not _CREDENTIAL_NAME.search(name)
    )


def _remove_query(line: str) -> str:
    # A query may contain spaces and quotes, so it is taken to extend to the end of the line.
    for match in _URL_IN_TEXT.finditer(line):
        base, query = split_query(match.group())
        if query:
            return line[: match.start()] + base
    return line


def redact_secrets(text: object) -> str:
    """Return `text` without the environment's AWS credentials, or any URL's user and query."""
    text = str(text)
    for name in _SECRET_VARIABLES:
        if len(secret := os.environ.get(name, "")) >= _MIN_SECRET_LENGTH:
            text = text.replace(secret, "***")
    return "\n".join(map(_remove_query, remove_user_info(text).split("\n")))


def format_exception_summary(error: Exception) -> str:
    """Return the first line of an exception's message, without secrets."""
    return redact_secrets(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
