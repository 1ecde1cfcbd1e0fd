"""Run the manual's snippets. As a script, it redraws the guides' pictures from their snippets."""

import re
import shlex
import subprocess
import tempfile
from contextlib import chdir
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import oceangrid as og
from oceangrid.cli import app

GUIDES_DIRECTORY = Path(__file__).parent / "guides"
MAX_PICTURE_WIDTH = 1300  # pixels
# A block may follow a comment that says why it is not run, or a sentence that names its file.
_SNIPPET = re.compile(
    r"(?:<!-- not run: (?P<skip_reason>[^\n]*) -->\n|as\s`(?P<file_name>[\w.-]+)`:\n\n)?"
    r"^```(?P<language>sh|python|toml)\n(?P<code>.*?)^```",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Snippet:
    """A fenced code block. `file_name` is the file that the page tells the reader to save it as."""

    language: str
    code: str
    file_name: str | None
    skip_reason: str | None


def find_snippets(page: Path) -> list[Snippet]:
    """List the blocks of `page` that can be run, in order."""
    snippets = [Snippet(**match.groupdict()) for match in _SNIPPET.finditer(page.read_text())]
    return [snippet for snippet in snippets if not snippet.skip_reason]


def run_command(line: str) -> None:
    """Run one `oceangrid` command in this process, which saves seconds of imports."""
    arguments = shlex.split(line, comments=True)[1:]
    try:
        app(arguments, prog_name="oceangrid")
    except SystemExit as request:
        if request.code:
            raise RuntimeError(f"{line!r} exited with status {request.code}.") from None


def run_shell_snippet(code: str) -> None:
    """Run the `oceangrid` lines of `code` in this process, and the other lines in a shell."""
    lines = code.replace("\\\n", "").splitlines()
    for is_command, group in groupby(lines, lambda line: line.startswith("oceangrid ")):
        if is_command:
            for line in group:
                run_command(line)
        else:
            subprocess.run(["sh", "-ec", "\n".join(group)], check=True)


def run_page(page: Path, directory: Path) -> None:
    """Follow `page` in `directory`, which contains `demo/`. Python blocks share one namespace."""
    namespace = {"__name__": "__main__"}
    plt.switch_backend("agg")
    with chdir(directory):
        for snippet in find_snippets(page):
            if snippet.file_name:
                Path(snippet.file_name).write_text(snippet.code)
            elif snippet.language == "sh":
                run_shell_snippet(snippet.code)
            elif snippet.language == "python":
                exec(compile(snippet.code, page, "exec"), namespace)
    plt.close("all")


def draw_pictures(directory: Path) -> None:
    """Run each guide on the demo in `directory`, and copy the picture that is named after it."""
    for page in sorted(GUIDES_DIRECTORY.glob("*.md")):
        run_page(page, directory)
        for path in directory.glob(f"{page.stem}.jpg"):
            with Image.open(path) as picture:
                picture.thumbnail((MAX_PICTURE_WIDTH, MAX_PICTURE_WIDTH))
                picture.save(GUIDES_DIRECTORY / path.name, quality=75, optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        og.demo(Path(scratch_directory) / "demo")
        draw_pictures(Path(scratch_directory))
