"""The error that bad input raises, and the helpers that word its messages."""

from collections.abc import Iterable
from typing import SupportsInt


class InputError(ValueError):
    """The input cannot be scored. The message says what arrived, where, and what to do."""


def excerpt(value: object, most: int = 60) -> str:
    """A user's value as a message quotes it: short, on one line, and with no control characters."""
    text = repr(value.item() if getattr(value, "shape", None) == () else value)  # type: ignore[attr-defined]
    closing = text[-1] if isinstance(value, str) else ""
    return text if len(text) <= most else text[: most - 3 - len(closing)] + "..." + closing


def listing(values: Iterable[object], most: int = 5) -> str:
    """The first few of `values`, quoted, and how many more there are."""
    values = list(values)
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(excerpt(value) for value in values[:most]) + rest


def counted(count: SupportsInt, noun: str) -> str:
    """`counted(1204, "box")` is "1,204 boxes"."""
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{int(count):,} {noun}{ending}"


def unknown_choice(what: str, given: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one as a suggestion."""
    from difflib import get_close_matches

    choices = list(choices)
    alike = [choice for choice in choices if str(given) and choice.lower().startswith(str(given).lower())]
    nearest = sorted(alike, key=len) or get_close_matches(str(given), choices, n=1)
    remedy = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {listing(choices, most=20)}."
    return InputError(f"There is no {what} {excerpt(given)}. {remedy}")
