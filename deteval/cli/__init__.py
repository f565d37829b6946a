"""The `deteval` command. A subcommand's module is imported only when it runs."""

import atexit
import gc
import os
import pkgutil
import sys
from importlib import import_module
from typing import Any

import click

from deteval._version import __version__
from deteval.cli.interruption import MESSAGE, exit_status, prompt_interruption
from deteval.cli.output import progress_bar
from deteval.exceptions import InputError, unknown_choice
from deteval.output.table import printable

COMMANDS = "deteval.cli.commands"


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(import_module(COMMANDS).__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{COMMANDS}.{cmd_name}").command
        command.short_help = (command.help or "").partition("\n")[0]  # or click would cut it short
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing and args[0] not in self.list_commands(ctx) and not args[0].startswith("-"):
            ctx.fail(printable(str(unknown_choice("command", args[0], self.list_commands(ctx)))))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with prompt_interruption(), progress_bar():
                return super().invoke(ctx)
        except InputError as error:
            raise BadInput("\n".join(map(printable, str(error).split("\n")))) from None
        except BrokenPipeError:
            _drop_unwritten()
            ctx.exit(141)  # as shells report it
        except OSError as error:
            _drop_unwritten()
            raise BadInput(printable(str(error))[:500]) from None
        except MemoryError:
            raise BadInput("The memory ran out. Score fewer images at a time, or use --scheduler.") from None
        except KeyboardInterrupt as interruption:
            click.echo(MESSAGE, err=True)
            ctx.exit(exit_status(interruption))


def _drop_unwritten() -> None:
    """What a closed pipe or a full disk did not take would fail again at exit, and change the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="deteval")
def main() -> None:
    """Evaluate object detectors, exactly and quickly.

    Start with: deteval eval TRUTH PREDICTIONS

    The exit status is 0 when done, 1 if a gate or a verification failed, and 2 for bad input.
    """
    atexit.register(gc.freeze)  # collecting every module on the way out takes as long as scoring a small set
