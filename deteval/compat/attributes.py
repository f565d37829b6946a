"""What callers have done to an instance: which attributes they have touched, and which methods they have replaced.

An attribute that is built when touched is a cached property, so the instance's `vars` tell which were. A method that
a subclass or a patch put in place is called as the original package calls it, or refused.
"""

from collections.abc import Iterable
from typing import Any

from deteval.exceptions import InputError


def is_touched(instance: object, *names: str) -> bool:
    """Whether any of these attributes was read or assigned, and so may have been edited."""
    return not vars(instance).keys().isdisjoint(names)


def forget(instance: object, *names: str) -> None:
    """Have these attributes built afresh when they are next read."""
    for name in names:
        vars(instance).pop(name, None)


def is_replaced(instance: object, name: str, own: Any) -> bool:
    """Whether another method stands in place of the function `own`."""
    return getattr(getattr(instance, name), "__func__", None) is not own


def check_overrides(instance: object, base: type, names: Iterable[str], package: str) -> None:
    """`package` would call these methods, which `base` lacks or passes over."""
    for name in names:
        if hasattr(instance, name) and (not hasattr(base, name) or is_replaced(instance, name, getattr(base, name))):
            raise InputError(
                f"deteval's {base.__name__} does not call a subclass's {name}. Use the real {package} package."
            )
