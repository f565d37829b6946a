"""How a command hands over its result: to standard output and files, with progress and notes on standard error."""

import errno
import functools
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click

from deteval._system.files import check_output_paths
from deteval._system.parallel import progress_listener
from deteval.cli.options import OPTION_FILES
from deteval.exceptions import InputError, counted
from deteval.notes import Note
from deteval.output.display import Displayable, write_json
from deteval.output.table import printable

QUIET_SECONDS = 0.5  # shorter work shows no bar

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")

# These would mislead beside counts or images, where tied scores pass together and every false positive counts.
NOTES_ON_MAP = ("class-without-objects", "tied-scores")


def _echo(text: str, *, err: bool = False) -> None:
    _clear_bar()
    try:
        click.echo(text, err=err)
    except OSError as error:
        if error.errno == errno.EINVAL and os.name == "nt":  # how Windows reports a closed pipe
            raise BrokenPipeError from error
        raise


def print_text(text: object) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    _echo(str(text).encode(encoding, "backslashreplace").decode(encoding))


def print_json(document: Any) -> None:
    print_text(json.dumps(document, indent=2, allow_nan=False))


def print_remark(text: str) -> None:
    _echo(printable(text), err=True)


def print_notes(notes: Iterable[Note]) -> None:
    for note in notes:
        print_remark(f"Note: {note.message}")


def protect_inputs(outputs: Iterable[Path | None], inputs: Iterable[Any]) -> None:
    """Refuse, before any work is done, to write over something that the command reads."""
    paths = [path for path in inputs if isinstance(path, str | Path)]
    check_output_paths(filter(None, outputs), [*paths, *click.get_current_context().meta.get(OPTION_FILES, ())])


class _Bar:
    """Shows the current step, once the command has run long enough to need it."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.display: Any = None

    def __call__(self, step: str, done: int, total: int) -> None:
        if self.display is None and time.monotonic() - self.started > QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
            self.display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self.task = self.display.add_task(printable(step))
            self.display.start()
        if self.display:
            self.display.update(self.task, description=printable(step), completed=done, total=total)


def _clear_bar() -> None:
    bar = progress_listener.get()
    if isinstance(bar, _Bar) and bar.display:
        bar.display.stop()
        bar.display = None


@contextmanager
def progress_bar() -> Iterator[None]:
    token = progress_listener.set(_Bar() if sys.stderr and sys.stderr.isatty() else None)
    try:
        yield
    finally:
        _clear_bar()
        progress_listener.reset(token)


def output_option(what: str, *suffixes: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Hand the command `outputs`. A name with another ending is refused before any work is done."""
    endings = " or ".join(suffixes)

    def checked(context: click.Context, option: click.Parameter, paths: tuple[Path, ...]) -> tuple[Path, ...]:
        for path in paths:
            if path.suffix.lower() not in suffixes:
                raise click.BadParameter(f"cannot tell what to write to {path}. End the name in {endings}.")
        return paths

    text = f"Save {what} as {endings}. May be repeated."
    return click.option(
        "-o", "--output", "outputs", type=Path, multiple=True, metavar="FILE", callback=checked, help=text
    )


def deliver(
    result: Displayable,
    as_json: bool,
    outputs: Iterable[Path] = (),
    *,
    text: str | None = None,
    entries: Mapping[str, Any] | None = None,
    notes: Iterable[Note] | None = None,
) -> None:
    """Save a result, and print it with its notes. A saved .json file holds what `--json` prints.

    `entries` are added to its JSON document. `text` and `notes` replace its own.
    """
    notes = list(dict.fromkeys(result.notes if notes is None else notes))

    def document() -> dict[str, Any]:
        return {**result.to_dict(), **(entries or {}), "notes": [note.to_dict() for note in notes]}

    for path in outputs:
        if path.suffix.lower() == ".json":
            write_json(path, document())
        else:
            result.save(path)
    if as_json:
        print_json(document())
    else:
        print_text(result.to_text() if text is None else text)
    print_notes(notes)


class PlotFolder(NamedTuple):
    path: Path
    file_format: str

    def save(self, command: str, *results: Any) -> None:
        """Save the plots of `deteval.visual.plots.sets` that belong to a command."""
        from deteval.visual.plots import sets

        paths = sets.save(getattr(sets, f"of_{command}")(*results), self.path, self.file_format)
        print_remark(f"Saved {counted(len(paths), 'plot')} in {self.path}.")


def plot_options(function: Callable[..., None]) -> Callable[..., None]:
    """Hand the command `plot`: a `PlotFolder`, or None."""

    @click.option(
        "--plot", type=click.Path(file_okay=False, path_type=Path), metavar="FOLDER", help="Save plots in this folder."
    )
    @click.option(
        "--plot-format",
        type=click.Choice(["png", "svg", "pdf"], case_sensitive=False),
        help="The plots' format.  [default: png]",
    )
    @functools.wraps(function)
    def with_plot(plot: Path | None, plot_format: str | None, **arguments: Any) -> None:
        if plot_format and not plot:
            raise InputError("--plot-format describes the plots. Add --plot FOLDER, or leave it out.")
        function(plot=PlotFolder(plot, plot_format or "png") if plot else None, **arguments)

    return with_plot
