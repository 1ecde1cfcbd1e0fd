"""Reading of a text file in batches of whole records, and its division into splits."""

import io
import re
from collections.abc import Iterator
from functools import cached_property
from typing import IO

from oceangrid.errors import InputError
from oceangrid.formats.decoding import open_text
from oceangrid.formats.splits import FileSplit
from oceangrid.storage.path import StoragePath

MAX_LINE_CHARACTERS = 65_536
MAX_RECORD_LINES = 100  # spanned by quoted line breaks
BATCH_CHARACTERS = 16_000_000
_OPEN_QUOTE = re.compile(r'(?:^|[,;|\t ])"(?:[^"]|"")*\Z')


class LineBatch:
    """Whole lines as one `text`, of which the first has the number `start`."""

    def __init__(self, path: StoragePath, start: int, text: str) -> None:
        self.path = path
        self.start = start
        self.text = text

    @cached_property
    def lines(self) -> list[str]:
        """The lines, with their ends. Raises InputError if one is too long."""
        lines = io.StringIO(self.text).readlines()
        if len(longest := max(lines, key=len)) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{self.path}, line {self.start + lines.index(longest)}: longer than "
                f"{MAX_LINE_CHARACTERS:,} characters, so this is not a table."
            )
        return lines


def iterate_line_batches(
    path: StoragePath,
    encoding: str | None,
    split: FileSplit | None = None,
    batch_characters: int | None = None,
) -> Iterator[LineBatch]:
    """Yield the lines of a file or of its `split`, a bounded number at a time.

    A record with quoted line breaks is joined into its first line, and its other lines are left
    blank, so that line numbers hold.
    """
    first_number = 1 + (split.skipped_count if split else 0)
    with path.translate_read_errors(), open_text(_open_split(path, split), encoding) as stream:
        while text := stream.read(batch_characters or BATCH_CHARACTERS):
            text += stream.readline(MAX_LINE_CHARACTERS + 1)
            batch = LineBatch(path, first_number, text)
            first_number += text.count("\n")
            if '"' in text:
                _join_quoted_lines(batch.lines, stream)
                first_number = batch.start + len(batch.lines)
            yield batch


def _join_quoted_lines(lines: list[str], stream: IO[str]) -> None:
    """Join records in place. One that passes the end of `lines` continues from `stream`."""
    for start, record in enumerate(lines):
        if not (record.count('"') % 2 and _OPEN_QUOTE.search(record)) or record.startswith("# "):
            continue
        for index in range(start + 1, start + MAX_RECORD_LINES):
            if index == len(lines):
                if not (line := stream.readline(MAX_LINE_CHARACTERS)):
                    break
                lines.append(line)
            record += lines[index]
            if record.count('"') % 2 == 0:
                lines[start : index + 1] = [record, *["\n"] * (index - start)]
                break


def _open_split(path: StoragePath, split: FileSplit | None) -> IO[bytes]:
    if split is None:
        return path.open()
    with path.open() as stream:
        stream.seek(split.span.start)
        return io.BytesIO(stream.read(split.size))


def split_text_file(path: StoragePath, size: int) -> Iterator[FileSplit]:
    """Yield splits of about `size` bytes that end between records; none unless lines end in LF."""
    if b"\n" not in (head := path.read_head()) or b"\0" in head:
        return
    offset = 0
    line_count = 0
    segment_header = b""
    with path.open() as stream:
        while data := stream.read(size) + stream.readline(MAX_LINE_CHARACTERS * 4):
            quote_count = data.count(b'"')
            continuation: list[bytes] = []
            while quote_count % 2 and len(continuation) < MAX_RECORD_LINES:
                continuation.append(stream.readline(MAX_LINE_CHARACTERS * 4))
                quote_count += continuation[-1].count(b'"')
            data += b"".join(continuation)
            yield FileSplit(
                range(offset, offset + len(data)), line_count, len(data), segment_header
            )
            offset += len(data)
            line_count += data.count(b"\n")
            if (start := data.rfind(b"\n>") + 1) or data.startswith(b">"):
                segment_header = data[start : start + MAX_LINE_CHARACTERS].partition(b"\n")[0]
