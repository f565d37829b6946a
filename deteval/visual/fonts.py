"""Find a font for each character of a user's text, among Matplotlib's own and those that are installed."""

from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from deteval.output.table import printable

USUAL_FONT = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
JOINERS = "\u200c\u200d"  # invisible, but part of the spelling in Persian and in Indic scripts


@cache
def _installed() -> list[str]:
    """Upright sans-serif fonts come first."""

    def preference(path: str) -> tuple[bool, bool, str]:
        name = Path(path).name.lower()
        return any(style in name for style in ("bold", "italic", "oblique", "light", "thin")), "sans" not in name, name

    return sorted(font_manager.findSystemFonts(), key=preference)


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return frozenset()
    is_usable = font.scalable and "lastresort" not in font.family_name.lower().replace(" ", "")
    return frozenset(font.get_charmap() if is_usable else ())


@cache
def font_for(character: str) -> str | None:
    """The path of a font that has this character."""
    if ord(character) in _characters(USUAL_FONT):
        return USUAL_FONT
    return next((path for path in _installed() if ord(character) in _characters(path)), None)


def legible(text: str) -> str:
    r"""`text`, with a character that no font has spelled as in "\u732b". Empty boxes would all look alike."""
    text = "".join(each if each in JOINERS else printable(each) for each in text)
    return "".join(each if font_for(each) else ascii(each)[1:-1] for each in text)


def runs(text: str) -> list[tuple[str, str]]:
    """Legible text in parts that each have one font, as (part, path of the font)."""
    parts: list[tuple[str, str]] = []
    for each in text:
        font = font_for(each) or USUAL_FONT
        if parts and (font == parts[-1][1] or each in JOINERS):
            parts[-1] = parts[-1][0] + each, parts[-1][1]
        else:
            parts.append((each, font))
    return parts
