"""Read JSON numbers, rounded exactly as `float()` rounds them.

Each function takes a position in text that is followed by zero bytes, and returns the position after the
number. NULL means "not an ordinary number": the JSON library then reads that record, or names its fault.
"""

import sys

import cython
from cython import NULL, address, bint, cast
from cython.cimports.deteval._kernels.json_bytes import CASE_BIT, LOWER_E, MINUS, POINT, ZERO
from cython.cimports.deteval._kernels.json_skip import skip_number
from cython.cimports.deteval._kernels.types import Text, f64, f64p, i64, i64p, u8, u64, u64p
from cython.cimports.libc.math import isfinite
from cython.cimports.libc.stdlib import strtod
from cython.cimports.libc.string import memcpy

if sys.byteorder != "little":
    raise ImportError("deteval reads eight digits at a time, which needs a little-endian processor.")

MAX_DIGITS = cython.declare(cython.const[i64], 18)  # that always fit in a signed word
WHOLE_TENS = cython.declare(u64[19], [10**power for power in range(19)])
FLOAT_TENS = cython.declare(f64[23], [float(f"1e{power}") for power in range(23)])  # all that a double holds exactly
FIVES = cython.declare(i64[23], [5**power for power in range(23)])


def load_digits(at: Text) -> u64:
    """Eight bytes, with each digit as its value."""
    word: u64 = 0
    memcpy(address(word), at, 8)
    return word ^ cast(u64, 0x3030303030303030)


def non_digits(word: u64) -> u64:
    """A word whose lowest set bit, if any, is the top bit of the first byte that is no digit."""
    return ((word + cast(u64, 0x7676767676767676)) | word) & cast(u64, 0x8080808080808080)


def digit_count(marks: u64) -> u64:
    return (((marks & (0 - marks)) >> 7) * cast(u64, 0x0001020304050607)) >> 56


def digits_value(word: u64) -> u64:
    """The number that eight digits spell, from pairs, then fours."""
    word = (word * 2561 >> 8) & cast(u64, 0x00FF00FF00FF00FF)
    word = (word * 6553601 >> 16) & cast(u64, 0x0000FFFF0000FFFF)
    return word * cast(u64, 42949672960001) >> 32


def first_digits(word: u64, count: u64) -> u64:
    """The number that the first 0 to 7 digits spell."""
    return digits_value((word << 8) << (56 - 8 * count))


def append_digits(at: Text, total: u64p) -> Text:
    """Append a run of digits to `total`, eight at a time and with no branch on the run's length."""
    word: u64 = load_digits(at)
    while not non_digits(word):
        total[0] = total[0] * 100_000_000 + digits_value(word)
        at += 8
        word = load_digits(at)
    count: u64 = digit_count(non_digits(word))
    total[0] = total[0] * WHOLE_TENS[count] + first_digits(word, count)
    return at + count


def divide_exactly(digits: u64, decimals: i64, value: f64p) -> bint:
    """Round `digits / 10**decimals` to the nearest double. False for the few values that this cannot settle.

    Dividing as doubles rounds twice, so it may miss by one step. Its remainder is small, so integers that wrap
    around still give it exactly, and it says which way to step. A step is an odd number, so nothing ties.
    """
    rough: f64 = cast(f64, cast(i64, digits)) / FLOAT_TENS[decimals]
    bits: u64 = 0
    memcpy(address(bits), address(rough), 8)
    fraction: u64 = bits << 12 >> 12
    shift: u64 = 1075 - (bits >> 52) - decimals
    if shift > 63:
        value[0] = rough
        return digits == 0
    step: i64 = FIVES[decimals]
    remainder: i64 = cast(i64, (digits << shift) - (fraction | cast(u64, 1) << 52) * cast(u64, step))
    bits += cast(i64, 2 * remainder > step) - cast(i64, 2 * remainder < -step)
    memcpy(value, address(bits), 8)
    return fraction != 0 or remainder >= 0  # below a power of two the steps are smaller


def read_with_library(at: Text, value: f64p) -> Text:
    """In a locale with decimal commas, `strtod` stops early, and so the number is declined."""
    end: Text = skip_number(at)
    if end == NULL:
        return NULL
    stop: cython.p_char = NULL
    value[0] = strtod(cast(cython.p_char, at), address(stop))
    return end if cast(Text, stop) == end and isfinite(value[0]) else NULL


def read_number(at: Text, value: f64p) -> Text:
    """Nearly every number is a few digits and perhaps a point and more, so the point is cut out of one word."""
    if at[0] == MINUS:
        return read_negative(at, value)
    word: u64 = load_digits(at)
    marks: u64 = non_digits(word)
    whole: u64 = digit_count(marks)
    if (whole == 0) | (at[0] == ZERO) & (whole > 1):
        return read_with_library(at, value)
    if at[whole] != POINT:
        value[0] = cast(i64, digits_value(word << (64 - 8 * whole)))
        return read_with_library(at, value) if at[whole] | CASE_BIT == LOWER_E else at + whole

    # The next number waits for this one's end, so that is found from the bytes after the first, without `whole`.
    shifted: u64 = load_digits(at + 1)
    after_point: u64 = non_digits(shifted) & (non_digits(shifted) - 1)
    before_point: u64 = ((marks & (0 - marks)) >> 7) - 1
    word = word & before_point | shifted & ~before_point
    digits: u64
    end: Text
    if after_point:
        count: u64 = digit_count(after_point)
        digits, end = digits_value(word << (64 - 8 * count)), at + count + 1
        value[0] = cast(i64, digits) / FLOAT_TENS[count - whole]  # both are exact, so it rounds once
        return read_with_library(at, value) if count == whole or end[0] | CASE_BIT == LOWER_E else end

    leading: u64 = digits_value(word)
    word = load_digits(at + 9)
    if non_digits(word):  # up to 15 digits, which a double holds exactly too
        count = digit_count(non_digits(word))
        digits, end = leading * WHOLE_TENS[count] + first_digits(word, count), at + 9 + count
        value[0] = cast(i64, digits) / FLOAT_TENS[8 + count - whole]
        return read_with_library(at, value) if end[0] | CASE_BIT == LOWER_E else end

    digits, word = leading * 100_000_000 + digits_value(word), load_digits(at + 17)
    count = digit_count(non_digits(word) | cast(u64, 1) << 63)  # 7 stands for any more
    digits, end = digits * WHOLE_TENS[count] + first_digits(word, count), at + 17 + count
    is_plain: bint = count < 7 and leading < WHOLE_TENS[MAX_DIGITS - 8 - count]  # it may begin with zeros
    if is_plain and end[0] | CASE_BIT != LOWER_E and divide_exactly(digits, 16 + count - whole, value):
        return end
    return read_with_library(at, value)


def read_negative(at: Text, value: f64p) -> Text:
    end: Text = NULL
    if at[1] != MINUS:
        end = read_number(at + 1, value)
    if end != NULL and (end != at + 2 or at[1] != ZERO):  # the integer -0 is plain 0
        value[0] = -value[0]
    return end


def read_integer(at: Text, value: i64p) -> Text:
    """Read an unsigned integer of up to 18 digits. `7.0` counts, since ids often pass through a float tensor."""
    digits: u64 = 0
    first: Text = at
    at = append_digits(first, address(digits))
    count: i64 = at - first
    if not 0 < count <= MAX_DIGITS or ((first[0] == ZERO) & (count > 1)):
        return NULL
    value[0] = digits
    if at[0] == POINT and at[1] == ZERO and cast(u8, at[2] - ZERO) > 9 and count <= 15:
        return at + 2
    return at
