"""Step over JSON without building it, checking its grammar on the way.

Each function takes a position in text that is followed by zero bytes, and returns the position after the
thing skipped, or NULL if it is malformed, cut off or nested too deeply.
"""

import cython
from cython import NULL, address, bint, cast
from cython.cimports.deteval._kernels.json_bytes import (
    BACKSLASH,
    CASE_BIT,
    CLOSE_LIST,
    CLOSE_RECORD,
    COLON,
    COMMA,
    LOWER_E,
    LOWER_U,
    MINUS,
    NEWLINE,
    OPEN_LIST,
    OPEN_RECORD,
    PLUS,
    POINT,
    QUOTE,
    RETURN,
    SPACE,
    TAB,
    ZERO,
)
from cython.cimports.deteval._kernels.types import Bytes, Text, i64, u8, u64
from cython.cimports.libc.string import memcmp, memcpy, strchr

EACH_BYTE = cython.declare(u64, 0x0101010101010101)
DEEPEST = cython.declare(i64, 64)  # the stack of open brackets is one word

# A polygon is a long list of plain numbers. Its grammar is a state machine whose transitions for one byte
# are packed in one word, six bits a state, so that a step is a single shift.
_DIGITS, _SPACES = b"0123456789", b" \t\r\n"
_GRAMMAR = {
    "stopped": {},
    "before": {_SPACES: "before", b"-": "sign", b"0": "zero", _DIGITS[1:]: "whole"},
    "sign": {b"0": "zero", _DIGITS[1:]: "whole"},
    "zero": {b".": "point", b",": "before"},
    "whole": {_DIGITS: "whole", b".": "point", b",": "before"},
    "point": {_DIGITS: "fraction"},
    "fraction": {_DIGITS: "fraction", b",": "before"},
}
STEPS = cython.declare(u64[256])
BEFORE_NUMBER = cython.declare(u64, 6)


def _pack_grammar() -> None:
    offsets = {state: 6 * index for index, state in enumerate(_GRAMMAR)}
    for state, moves in _GRAMMAR.items():
        for characters, target in moves.items():
            for character in characters:
                STEPS[character] |= offsets[target] << offsets[state]


_pack_grammar()


def load(at: Text) -> u64:
    word: u64 = 0
    memcpy(address(word), at, 8)
    return word


def skip_space(at: Text) -> Text:
    while at[0] == SPACE or at[0] == NEWLINE or at[0] == TAB or at[0] == RETURN:
        at += 1
        while cast(cython.uint, load(at)) == 0x20202020:
            at += 4
    return at


def is_plain_text(word: u64) -> bint:
    """Whether none of eight bytes is a quote, a backslash or a control character."""
    marks: u64 = word - EACH_BYTE * SPACE
    marks |= (word ^ EACH_BYTE * QUOTE) - EACH_BYTE
    marks |= (word ^ EACH_BYTE * BACKSLASH) - EACH_BYTE
    return marks & ~word & EACH_BYTE * 0x80 == 0


def skip_escape(at: Text) -> Text:
    if at[1] != LOWER_U:
        return at + 2 if at[1] != 0 and strchr(b'"\\/bfnrt', at[1]) != NULL else NULL
    digit: i64
    for digit in range(2, 6):
        if at[digit] == 0 or strchr(b"0123456789abcdefABCDEF", at[digit]) == NULL:
            return NULL
    return at + 6


def skip_plain_text(at: Text) -> Text:
    """Within a string, step to the next quote, backslash or control character."""
    while is_plain_text(load(at)):
        at += 8
    while at[0] >= SPACE and at[0] != QUOTE and at[0] != BACKSLASH:
        at += 1
    return at


def skip_string(at: Text) -> Text:
    if at[0] != QUOTE:
        return NULL
    at += 1
    while at != NULL:
        at = skip_plain_text(at)
        if at[0] != BACKSLASH:
            return at + 1 if at[0] == QUOTE else NULL
        at = skip_escape(at)
    return NULL


def skip_colon(at: Text) -> Text:
    """Step from the end of a key to the start of its value."""
    if at == NULL:
        return NULL
    at = skip_space(at)
    return skip_space(at + 1) if at[0] == COLON else NULL


def skip_digits(at: Text) -> Text:
    first: Text = at
    while cast(u8, at[0] - ZERO) <= 9:
        at += 1
    return at if at > first else NULL


def skip_number(at: Text) -> Text:
    at += at[0] == MINUS
    at = at + 1 if at[0] == ZERO else skip_digits(at)
    if at != NULL and at[0] == POINT:
        at = skip_digits(at + 1)
    if at != NULL and at[0] | CASE_BIT == LOWER_E:
        at = skip_digits(at + 1 + (at[1] == PLUS or at[1] == MINUS))
    return at


def skip_scalar(at: Text) -> Text:
    if at[0] == QUOTE:
        return skip_string(at)
    if memcmp(at, b"true", 4) == 0 or memcmp(at, b"null", 4) == 0:
        return at + 4
    if memcmp(at, b"false", 5) == 0:
        return at + 5
    if memcmp(at, b"NaN", 3) == 0:  # Python writes these two, and reads them back
        return at + 3
    unsigned: Text = at + (at[0] == MINUS)
    return unsigned + 8 if memcmp(unsigned, b"Infinity", 8) == 0 else skip_number(at)


def skip_plain_numbers(first: Text) -> Text:
    """Within a list, step over leading numbers and their commas, to the start of some later item."""
    at: Text = first
    state: u64 = BEFORE_NUMBER
    offset: i64
    while True:
        for offset in range(8):
            state = STEPS[at[offset]] >> (state & 63)
        if state & 63 == 0:
            break
        at += 8
    while at > first and (at - 1)[0] != COMMA:
        at -= 1
    return skip_space(at)


def skip_value(at: Text) -> Text:
    depth: i64 = 0
    in_record: u64 = 0  # a bit for each open bracket, the innermost lowest
    while True:
        if at[0] == OPEN_LIST or at[0] == OPEN_RECORD:
            if depth == DEEPEST:
                return NULL
            depth += 1
            in_record = in_record << 1 | (at[0] == OPEN_RECORD)
            at = skip_space(at + 1)
            is_empty: bint = at[0] == (CLOSE_RECORD if in_record & 1 else CLOSE_LIST)
            if not is_empty:
                at = skip_colon(skip_string(at)) if in_record & 1 else skip_plain_numbers(at)
                if at == NULL:
                    return NULL
                continue
        else:
            at = skip_scalar(at)

        while at != NULL and depth:
            at = skip_space(at)
            if at[0] != (CLOSE_RECORD if in_record & 1 else CLOSE_LIST):
                break
            at += 1
            depth -= 1
            in_record >>= 1
        if at == NULL or depth == 0:
            return at
        if at[0] != COMMA:
            return NULL
        at = skip_space(at + 1)
        if in_record & 1:
            at = skip_colon(skip_string(at))
            if at == NULL:
                return NULL


def first_too_deep(text: Bytes, most: i64) -> int:
    """The offset of the first bracket that opens more than `most` levels, or -1. `text` begins outside a string.

    Neither a stray quote nor a stray closing bracket hides the next line, where a JSON Lines reader may start afresh.
    """
    size: i64 = len(text)
    depth: i64 = 0
    at: i64 = 0
    with cython.nogil:
        while at < size:
            if text[at] == QUOTE:
                at += 1
                while at < size and text[at] != QUOTE and text[at] != NEWLINE:
                    at += 2 if text[at] == BACKSLASH else 1
            else:
                curly: u8 = text[at] | CASE_BIT  # which turns a square bracket into a curly one
                depth = max(depth + (curly == OPEN_RECORD) - (curly == CLOSE_RECORD), 0)
                if depth > most:
                    break
            at += 1
    return at if depth > most else -1
