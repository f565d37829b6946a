"""Find the objects of an image that lie near a box, however many there are and however they are laid out.

It is a tree of bounding boxes whose nodes have up to 64 entries, so most images need only the root. A node cuts
its extent into strips, and knows for each strip, as the bits of a word, which entries have begun and which have
not ended. Four such words, and-ed, leave the few entries that are worth comparing.
"""

from typing import Any

import cython
import numpy as np
from cython import address, bint, cast
from cython.cimports.deteval._kernels.box_index import ANY_LABEL, FANOUT, LABEL_SLOTS, STRIPS, Axis, Item, Items, Node
from cython.cimports.deteval._kernels.ordering import Entries, Entry, sort_entries
from cython.cimports.deteval._kernels.overlap import Box, BoxPointer, Overlap
from cython.cimports.deteval._kernels.types import Bytes, BytesOut, FloatRowsOut, Ints, IntsOut, f64, i32, i64, u64
from cython.cimports.libc.math import INFINITY
from cython.cimports.libc.string import memcpy, memset

UNSORTED = cython.declare(i64, 4 * FANOUT)  # objects, for which asking each of their nodes beats sorting
SLICES = cython.declare(cython.const[i64], 4)  # a power of two, so that no node straddles two
EDGES = cython.declare(cython.const[i64], 4)


def allocate(scratch: list[Any], count: i64, size: i64) -> cython.p_void:
    """Zeroed room for `count` things and one more, which lasts as long as `scratch`."""
    block: BytesOut = np.zeros((count + 1) * size, np.uint8)
    scratch.append(block)
    return address(block[0])


def lowest_bit(word: u64) -> i64:
    """Its position is the exponent of that bit as a double, which every compiler can get."""
    power: f64 = cast(i64, word & (0 - word))
    memcpy(address(word), address(power), 8)
    return cast(i64, word >> 52 & 0x7FF) - 1023


def strip_of(axis: cython.pointer[Axis], place: f64) -> i64:
    """It never falls as `place` rises, however it rounds, and that is all that the search relies on."""
    place = place if place > axis.low else axis.low  # NaN too
    place = place if place < axis.high else axis.high
    return cast(i64, (place - axis.low) * axis.scale)


def edge_of(item: Items, edge: i64) -> f64:
    """The left, top, right or bottom."""
    return address(item.box.left)[edge]


def fill_axis(axis: cython.pointer[Axis], entries: Items, count: i64, edge: i64, bounds: Items) -> cython.void:
    """`edge` is the one at which a box begins on this axis."""
    low: f64 = INFINITY
    high: f64 = -INFINITY
    index: i64
    for index in range(count):
        low, high = min(low, edge_of(entries + index, edge)), max(high, edge_of(entries + index, edge + 2))
    address(bounds.box.left)[edge], address(bounds.box.left)[edge + 2] = low, high
    if 1e-300 < high - low < INFINITY:  # otherwise everything lies in the first strip
        axis.low, axis.high, axis.scale = low, high, (STRIPS - 0.5) / (high - low)
    for index in range(count):
        axis.begun[strip_of(axis, edge_of(entries + index, edge))] |= cast(u64, 1) << index
        axis.unended[strip_of(axis, edge_of(entries + index, edge + 2))] |= cast(u64, 1) << index
    for index in range(1, STRIPS):
        axis.begun[index] |= axis.begun[index - 1]
        axis.unended[STRIPS - 1 - index] |= axis.unended[STRIPS - index]


def fill_node(node: cython.pointer[Node], entries: Items, count: i64, bounds: Items) -> cython.void:
    memset(node, 0, cython.sizeof(Node))
    node.entries = entries
    fill_axis(address(node.across), entries, count, 0, bounds)
    fill_axis(address(node.down), entries, count, 1, bounds)
    index: i64
    for index in range(count):
        node.by_label[entries[index].label & (LABEL_SLOTS - 1)] |= cast(u64, 1) << index


def sift(node: cython.pointer[Node], window: BoxPointer, label: i32) -> u64:
    """The entries that may reach the window's edges and be of the class."""
    across, down = address(node.across), address(node.down)
    entries: u64 = across.begun[strip_of(across, window.right)] & across.unended[strip_of(across, window.left)]
    entries &= down.begun[strip_of(down, window.bottom)] & down.unended[strip_of(down, window.top)]
    return entries if label == ANY_LABEL or not node.is_leaf else entries & node.by_label[label & (LABEL_SLOTS - 1)]


def most_varied_edge(items: Items, count: i64) -> i64:
    best: i64 = 0
    widest: f64 = 0
    edge: i64
    index: i64
    for edge in range(EDGES):
        low: f64 = INFINITY
        high: f64 = -INFINITY
        for index in range(count):
            low, high = min(low, edge_of(items + index, edge)), max(high, edge_of(items + index, edge))
        if high - low > widest:
            best, widest = edge, high - low
    return best


class BoxIndex:
    """Holds one image at a time. `rows` are the objects image by image, and no image has more than `room`."""

    def __init__(self, overlap: Overlap, rows: Ints, labels: Ints, room: i64) -> None:
        self.overlap, self.rows, self.labels = overlap, rows, labels
        self.scratch = list[Any]()
        nodes: i64 = room // (FANOUT // 2) + 2
        self.items = cast(Items, allocate(self.scratch, room + nodes, cython.sizeof(Item)))
        self.nodes = cast(cython.pointer[Node], allocate(self.scratch, nodes, cython.sizeof(Node)))
        self.found = cast(cython.pointer[Items], allocate(self.scratch, room, cython.sizeof(Items)))
        self.moved = cast(Items, allocate(self.scratch, room, cython.sizeof(Item)))
        self.order = cast(Entries, allocate(self.scratch, 2 * room, cython.sizeof(Entry)))

    def build(self, first: i64, stop: i64) -> cython.void:
        """Index the objects `rows[first:stop]`."""
        self.count = stop - first
        index: i64
        for index in range(self.count):
            item: Items = self.items + index
            self.overlap.object_box(self.rows[first + index], address(item.box))
            item.label, item.position = self.labels[item.box.row], cast(i32, index)
        self.gather_neighbours(self.items, self.count)

        level: Items = self.items
        length: i64 = self.count
        made: i64 = 0
        while length > 1 or not made:
            nodes: i64 = max((length + FANOUT - 1) // FANOUT, 1)
            bounds: Items = self.items + self.count + made
            for index in range(nodes):
                entries: i64 = min(length - index * FANOUT, FANOUT)
                fill_node(self.nodes + made + index, level + index * FANOUT, entries, bounds + index)
                self.nodes[made + index].is_leaf = not made
            level, length, made = bounds, nodes, made + nodes
        self.root = self.nodes + made - 1

    def gather_neighbours(self, items: Items, count: i64) -> cython.void:
        """Order the objects so that those of a node lie together: in slices, each cut into slices again."""
        if count <= UNSORTED:
            return
        edge: i64 = most_varied_edge(items, count)
        index: i64
        for index in range(count):
            self.order[index].key, self.order[index].item = edge_of(items + index, edge), index
        sort_entries(self.order, self.order + count, count)
        for index in range(count):
            self.moved[index] = items[self.order[index].item]
        memcpy(items, self.moved, count * cython.sizeof(Item))
        part: i64 = UNSORTED
        while SLICES * part < count:
            part *= SLICES
        for index in range((count + part - 1) // part):
            self.gather_neighbours(items + index * part, min(part, count - index * part))

    def may_find(self, window: BoxPointer, label: i32) -> bint:
        """False only if `search` would find nothing. It has no branch to mispredict."""
        return sift(self.root, window, label) != 0

    def search(self, window: BoxPointer, label: i32) -> i64:
        """List in `found` the objects of a class, or of ANY_LABEL, that reach the window's edges. Returns how many."""
        return self.search_node(self.root, window, label, 0)

    def search_node(self, node: cython.pointer[Node], window: BoxPointer, label: i32, found: i64) -> i64:
        entries: u64 = sift(node, window, label)
        while entries:
            item: Items = node.entries + lowest_bit(entries)
            entries &= entries - 1
            reaches: bint = (item.box.left <= window.right) & (item.box.right >= window.left)
            reaches &= (item.box.top <= window.bottom) & (item.box.bottom >= window.top)
            if node.is_leaf:
                self.found[found] = item
                found += reaches & ((item.label == label) | (label == ANY_LABEL))
            elif reaches:
                found = self.search_node(self.nodes + (item - self.items - self.count), window, label, found)
        return found


class NeighbourFinder:
    """For each detection, the objects of its image that it overlaps most: one of its own class, and one of another.

    `detections` and `objects` are each the images' starts, the rows image by image, and every row's label.
    """

    def __init__(self, overlap: Overlap, detections: Any, objects: Any, regions: Bytes) -> None:
        self.overlap, self.regions = overlap, regions
        self.detection_starts, self.detection_rows, self.detection_labels = detections
        self.object_starts, rows, labels = objects
        self.index = BoxIndex(overlap, rows, labels, np.diff(self.object_starts).max(initial=0))

    def find(self, first: i64, stop: i64, own: IntsOut, other: IntsOut, overlaps: FloatRowsOut) -> None:
        """Write, at each detection's place in `detection_rows`, the two objects (or -1) and their overlaps (2, N)."""
        box = cython.declare(Box)
        window = cython.declare(Box)
        best = cython.declare(f64[2])
        rows = cython.declare(i64[2])
        image: i64
        place: i64
        index: i64
        with cython.nogil:
            for image in range(first, stop):
                self.index.build(self.object_starts[image], self.object_starts[image + 1])
                for place in range(self.detection_starts[image], self.detection_starts[image + 1]):
                    self.overlap.detection_box(self.detection_rows[place], address(box))
                    best[0], best[1], rows[0], rows[1] = 0, 0, -1, -1
                    self.overlap.search_window(address(box), 0, address(window))
                    for index in range(self.index.search(address(window), ANY_LABEL)):
                        near: Items = self.index.found[index]
                        side: i64 = near.label != self.detection_labels[box.row]
                        overlap: f64 = self.overlap.measure(address(box), address(near.box), self.regions[near.box.row])
                        wins: bint = (overlap > best[side]) | (overlap == best[side]) & (near.box.row < rows[side])
                        best[side], rows[side] = max(overlap, best[side]), near.box.row if wins else rows[side]
                    own[place], other[place] = cast(i32, rows[0]), cast(i32, rows[1])
                    overlaps[0, place], overlaps[1, place] = best[0], best[1]
