cimport cython

from deteval._kernels.ordering cimport Entries
from deteval._kernels.overlap cimport Box, BoxPointer, Overlap
from deteval._kernels.types cimport Bytes, Ints, Longs, f64, i32, i64, u64

cdef enum:
    ANY_LABEL = -1
    FANOUT = 64  # the entries of a node, which are the bits of a word
    STRIPS = 32
    LABEL_SLOTS = 64

cdef struct Item:  # an object, or the bounds of a node
    Box box
    i32 label
    i32 position  # of an object, among those of its image

cdef struct Axis:
    f64 low, high, scale
    u64[STRIPS] begun  # the entries that begin in a strip or before it
    u64[STRIPS] unended  # those that end in it or after it

cdef struct Node:
    Item* entries
    bint is_leaf
    Axis across, down
    u64[LABEL_SLOTS] by_label

ctypedef Item* Items

@cython.final
cdef class BoxIndex:
    cdef Overlap overlap
    cdef Ints rows, labels

    cdef i64 count  # of the objects, which lead `items`; the bounds of node k follow at `count + k`
    cdef Items items
    cdef Node* nodes
    cdef Node* root
    cdef Items* found
    cdef Items moved
    cdef Entries order
    cdef list scratch

    cdef void build(self, i64 first, i64 stop) noexcept nogil
    cdef void gather_neighbours(self, Items items, i64 count) noexcept nogil
    cdef bint may_find(self, BoxPointer window, i32 label) noexcept nogil
    cdef i64 search(self, BoxPointer window, i32 label) noexcept nogil
    cdef i64 search_node(self, Node* node, BoxPointer window, i32 label, i64 found) noexcept nogil

cdef void* allocate(list scratch, i64 count, i64 size) except NULL
cdef i64 lowest_bit(u64 word) noexcept nogil
cdef i64 strip_of(Axis* axis, f64 place) noexcept nogil
cdef f64 edge_of(Items item, i64 edge) noexcept nogil
cdef void fill_axis(Axis* axis, Items entries, i64 count, i64 edge, Items bounds) noexcept nogil
cdef void fill_node(Node* node, Items entries, i64 count, Items bounds) noexcept nogil
cdef u64 sift(Node* node, BoxPointer window, i32 label) noexcept nogil
cdef i64 most_varied_edge(Items items, i64 count) noexcept nogil

@cython.final
cdef class NeighbourFinder:
    cdef Overlap overlap
    cdef Longs detection_starts
    cdef Ints detection_rows
    cdef Ints detection_labels
    cdef Longs object_starts
    cdef Bytes regions
    cdef BoxIndex index
