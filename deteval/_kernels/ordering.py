"""Group rows by counting sort, and rank them by score.

NumPy's vectorised sort is fastest on plain integers, so a row is ranked by one key: the leading bits of its
score, then its position. Rows whose leading bits agree are afterwards settled by the whole score.
"""

import cython
import numpy as np
from cython import address, bint, cast
from cython.cimports.deteval._kernels.ordering import Entries, Entry
from cython.cimports.deteval._kernels.types import (
    BytesOut,
    Floats,
    Ints,
    IntsOut,
    Longs,
    LongsOut,
    WordsOut,
    f64,
    i32,
    i64,
    u64,
)
from cython.cimports.libc.string import memcpy

FEW = cython.declare(cython.const[i64], 8)  # entries, for which comparing all pairs beats merging


def sort_entries(entries: Entries, spare: Entries, count: i64) -> cython.void:
    """Sort by rising key, stably, and in linear time if already sorted. `spare` is scratch of the same size."""
    if count <= FEW:
        sort_few(entries, spare, count)
        return
    half: i64 = count // 2
    sort_entries(entries, spare, half)
    sort_entries(entries + half, spare, count - half)
    if entries[half - 1].key > entries[half].key:
        memcpy(spare, entries, count * cython.sizeof(Entry))
        merge_halves(spare, entries, count)


def sort_few(entries: Entries, spare: Entries, count: i64) -> cython.void:
    """An entry's place is the number of entries that precede it, which takes no branch to count."""
    index: i64
    other: i64
    for index in range(count):
        place: i64 = 0
        for other in range(index):
            place += entries[other].key <= entries[index].key
        for other in range(index + 1, count):
            place += entries[other].key < entries[index].key
        spare[place] = entries[index]
    for index in range(count):
        entries[index] = spare[index]


def merge_halves(halves: Entries, out: Entries, count: i64) -> cython.void:
    """Merge from both ends at once: neither waits for the other, and neither can run out of entries."""
    left, right = halves, halves + count // 2
    left_end, right_end = right - 1, halves + count - 1
    index: i64
    for index in range(count // 2):
        from_right: i64 = right.key < left.key
        out[index] = left[(right - left) * from_right]
        left, right = left + 1 - from_right, right + from_right
        from_left: i64 = left_end.key > right_end.key
        out[count - 1 - index] = right_end[(left_end - right_end) * from_left]
        left_end, right_end = left_end - from_left, right_end - 1 + from_left
    if count % 2:
        out[count // 2] = left[0] if left <= left_end else right[0]


def count_groups(groups: Ints, rows: Ints | None, counts: LongsOut) -> None:
    """Add to `counts` the group of each of `rows`, or of every row if that is None."""
    index: i64
    with cython.nogil:
        if rows is None:
            for index in range(groups.shape[0]):
                counts[groups[index]] += 1
        else:
            for index in range(rows.shape[0]):
                counts[groups[rows[index]]] += 1


def scatter_rows(groups: Ints, first_row: i64, cursors: LongsOut, rows: IntsOut) -> None:
    """Write each row number where its group's cursor points, and advance that cursor."""
    index: i64
    with cython.nogil:
        for index in range(groups.shape[0]):
            rows[cursors[groups[index]]] = cast(i32, first_row + index)
            cursors[groups[index]] += 1


def falling_bits(score: f64) -> u64:
    """An integer that is the lower, the higher the score."""
    bits: u64 = 0
    score += 0.0  # -0.0 ties with 0.0
    memcpy(address(bits), address(score), 8)
    return bits if bits >> 63 else bits ^ (~cast(u64, 0) >> 1)


def scatter_keys(
    groups: Ints,
    scores: Floats,
    rows: Ints,
    first: i64,
    position_bits: i64,
    cursors: LongsOut,
    keys: WordsOut,
) -> None:
    """Write the keys of `rows`, which hold the positions from `first` on, to their groups' cursors."""
    index: i64
    with cython.nogil:
        for index in range(rows.shape[0]):
            row: i64 = rows[index]
            leading: u64 = falling_bits(scores[row]) >> position_bits << position_bits
            keys[cursors[groups[row]]] = leading | cast(u64, first + index)
            cursors[groups[row]] += 1


def settle_keys(keys: WordsOut, starts: Longs, position_bits: i64, rows: Ints, scores: Floats) -> bool:
    """Replace the sorted keys of some groups by their rows, in exact order. Returns whether any scores tie."""
    positions: u64 = (cast(u64, 1) << position_bits) - 1
    tied: bint = False
    group: i64
    index: i64
    with cython.nogil:
        for group in range(starts.shape[0] - 1):
            misordered: bint = False
            last_leading: u64 = ~cast(u64, 0)
            for index in range(starts[group], starts[group + 1]):
                leading: u64 = keys[index] >> position_bits
                keys[index] = rows[keys[index] & positions]
                if leading == last_leading:
                    tied |= scores[keys[index]] == scores[keys[index - 1]]
                    misordered |= scores[keys[index]] > scores[keys[index - 1]]
                last_leading = leading
            if misordered:
                with cython.gil:
                    tied |= sort_by_whole_score(keys[starts[group] : starts[group + 1]], scores)
    return tied


def sort_by_whole_score(rows: WordsOut, scores: Floats) -> bint:
    """Finish a nearly sorted group. Returns whether any scores tie."""
    count: i64 = rows.shape[0]
    scratch: BytesOut = np.empty(2 * count * cython.sizeof(Entry), np.uint8)
    entries: Entries = cast(Entries, address(scratch[0]))
    tied: bint = False
    index: i64
    with cython.nogil:
        for index in range(count):
            entries[index].key, entries[index].item = -scores[rows[index]], rows[index]
        sort_entries(entries, entries + count, count)
        for index in range(count):
            rows[index] = entries[index].item
            tied |= index > 0 and entries[index].key == entries[index - 1].key
    return tied


def reverse_ties(order: LongsOut, starts: Longs, scores: Floats) -> None:
    """Reverse each run of equal scores within the groups of `order`."""
    group: i64
    offset: i64
    with cython.nogil:
        for group in range(starts.shape[0] - 1):
            first: i64 = starts[group]
            while first < starts[group + 1]:
                last: i64 = first
                while last + 1 < starts[group + 1] and scores[order[last + 1]] == scores[order[first]]:
                    last += 1
                for offset in range((last - first + 1) // 2):
                    order[first + offset], order[last - offset] = order[last - offset], order[first + offset]
                first = last + 1
