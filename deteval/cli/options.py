"""The flags that several commands share. Those of `evaluate` are made from the declarations in `loaders.options`."""

import contextlib
import copy
import functools
import json
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import click

from deteval._system.files import read_config
from deteval.api import evaluate
from deteval.engine.result import Result
from deteval.exceptions import InputError, counted, excerpt
from deteval.loaders import JOIN_OPTIONS
from deteval.loaders.formats import formats_by_name
from deteval.loaders.options import (
    PER_SIDE,
    BootstrapOptions,
    EvaluateOptions,
    Rules,
    ScoreOptions,
    declarations,
    parse_names,
)

OPTION_FILES = "deteval.option_files"  # in the context's `meta`: the files that options were read from
CONFIG = click.Option(["--config"], metavar="FILE", help="Read options from a TOML file; those given here win.")

OF_ONE_MODEL = (*PER_SIDE, *JOIN_OPTIONS)
AUTO = "auto"
HELP_ON_MODELS = (
    f"{', '.join('--' + name.replace('_', '-') for name in OF_ONE_MODEL)}: give one once for all the predictions, "
    f"or once for each in turn, with {AUTO} for those that need none."
)


scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Score folders of Parquet or JSON Lines shards on the Dask cluster at this address, such as tcp://host:8786.",
)


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A value read by a plain function, which raises ValueError if it cannot."""

    def __init__(self, parse: Callable[[str], Any], name: str, example: str) -> None:
        self.parse, self.name, self.example = parse, name, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if ctx and str(value).startswith("@"):
            ctx.meta.setdefault(OPTION_FILES, []).append(value[1:])
        try:
            return self.parse(value)
        except InputError as error:
            self.fail(str(error), param, ctx)
        except (ValueError, ArithmeticError, RecursionError):
            self.fail(f"cannot read {excerpt(value, 200)}. Write it like {self.example}.", param, ctx)


NAMES = Parsed(parse_names, "list", "a,b,c or @file.txt (UTF-8, one a line)")


def flags_of(declared: Any) -> list[click.Option]:
    """A flag for each option of a `TypedDict`. One that is not given is None."""
    flags = []
    for name, (kind, option) in declarations(declared).items():
        spelling = option.flag or "--" + name.replace("_", "-")
        choices = (
            list(formats_by_name())
            if name.endswith("format") and "box" not in name
            else option.choices and option.choices()
        )
        parser: Any = {int: int, int | None: int, float: float}.get(kind)
        if choices:
            parser = click.Choice(list(choices), case_sensitive=False)
        elif option.parse:
            parser = Parsed(option.parse, str(option.metavar).lower(), option.example)
        elif kind is bool and "/" not in spelling:
            spelling += f"/--no-{spelling[2:]}"
        text = option.help + (f" One of {', '.join(choices)}." if choices and option.metavar else "")
        text += f"  [default: {option.default}]" * bool(option.default)
        flags.append(
            click.Option(
                [spelling, name], type=parser, default=None, metavar=option.metavar, help=text, hidden=option.is_rare
            )
        )
    return flags


def _rule(text: str) -> tuple[str, Any]:
    name, value = (part.strip() for part in text.split("=", 1))
    with contextlib.suppress(ValueError):
        return name.replace("-", "_"), json.loads(value.lower())
    return name.replace("-", "_"), value


RULE = click.Option(
    ["--rule", "rules"],
    type=Parsed(_rule, "name=value", "matching=best-only or strict_threshold=true"),
    multiple=True,
    help="Change any other rule of the protocol, such as interpolation=all-point. May be repeated.",
)


def _add_options(command: click.Command, shared: list[click.Option]) -> click.Command:
    callback: Any = command.callback

    @functools.wraps(callback)
    def with_options(**arguments: Any) -> Any:
        given = {str(option.name): arguments.pop(str(option.name)) for option in shared}
        config, rules = given.pop("config"), dict(given.pop("rules", ()))
        click.get_current_context().meta.setdefault(OPTION_FILES, []).extend(filter(None, [config]))
        given = {name: value for name, value in given.items() if value not in (None, ())}
        return callback(options=(read_config(config) if config else {}) | rules | given, **arguments)

    command.params += shared
    command.callback = with_options
    return command


def scoring_options(command: click.Command) -> click.Command:
    """Add the shared options, and hand those that were set to the command as one dictionary, `options`."""
    return _add_options(command, [*flags_of(EvaluateOptions), RULE, CONFIG])


def comparing_options(command: click.Command) -> click.Command:
    """Likewise, for a command that scores several models. It passes `options` through `options_of_each`."""
    command.epilog = HELP_ON_MODELS
    return _add_options(command, [*map(repeatable, flags_of(EvaluateOptions)), RULE, CONFIG])


def input_options(command: click.Command) -> click.Command:
    """Likewise, for a command that chooses its own protocols."""
    sigmas = [flag for flag in flags_of(Rules) if flag.name == "keypoint_sigmas"]
    return _add_options(command, [*flags_of(ScoreOptions), *sigmas, CONFIG])


class ForEach(tuple[Any, ...]):
    """The values of an option that may differ between the models."""


class _OrAuto(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, usual: Any) -> None:
        self.usual, self.name = usual, usual.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return None if value == AUTO else self.usual.convert(value, param, ctx)


def repeatable(option: click.Option) -> click.Option:
    """`option`, made to take a value for each model if it describes one."""
    if option.name not in OF_ONE_MODEL:
        return option
    option = copy.copy(option)
    option.multiple, option.type = True, _OrAuto(option.type)
    option.callback = lambda context, option, values: ForEach(values)
    return option


def options_of_each(options: dict[str, Any], models: int) -> list[dict[str, Any]]:
    """`evaluate`'s options for each of so many models."""
    each = [dict(options) for _ in range(models)]
    for name, values in options.items():
        if not isinstance(values, ForEach):
            continue
        if len(values) not in (1, models):
            raise InputError(
                f"--{name.replace('_', '-')} is given {counted(len(values), 'time')}, for the predictions of "
                f"{counted(models, 'model')}. Give it once, or once for each, with {AUTO} where none is needed."
            )
        for own, value in zip(each, values * models, strict=False):
            own[name] = value
    return each


def _slicing(text: str) -> Any:
    from deteval.analysis.slicing import Slicing

    name, has_edges, edges = text.partition("=")
    return Slicing(name.strip(), [float(edge) for edge in edges.split(",")] if has_edges else None)


slice_option = click.option(
    "--slice",
    "slices",
    type=Parsed(_slicing, "field", "weather or height=480,720"),
    multiple=True,
    help="Also score by size, aspect, crowding, folder, or a field of the images or objects. "
    "FIELD=1,2 cuts a number at these edges. May be repeated.",
)


def bootstrap_options(command: click.Command) -> click.Command:
    command.params += flags_of(BootstrapOptions)
    return command


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def with_fields(options: dict[str, Any], slices: Iterable[Any], groups: str | None = None) -> dict[str, Any]:
    """`options`, with the loaders asked to keep the fields that are sliced or grouped by."""
    if not (names := [slicing.by for slicing in slices] + ([groups] if groups else [])):
        return options
    from deteval.analysis.slicing import BUILT_IN

    asked = options.get("fields") or []
    fields = [*([asked] if isinstance(asked, str) else asked), *(name for name in names if name not in BUILT_IN)]
    return options | {"fields": list(dict.fromkeys(fields))} if fields else options


def evaluator_for(scheduler: str | None) -> Callable[..., Result]:
    """`evaluate`, or its counterpart on the cluster."""
    if scheduler is None:
        return evaluate
    if find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask. Install it with: pip install 'dask[distributed]'")
    return partial(import_module("deteval.integrations.dask").evaluate, client=scheduler)
