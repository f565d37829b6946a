cimport cython

from deteval._kernels.box_index cimport BoxIndex
from deteval._kernels.ordering cimport Entries
from deteval._kernels.overlap cimport Box, BoxPointer, Overlap
from deteval._kernels.types cimport (
    Bytes, BytesOut, Floats, Ints, IntsOut, Longs, Steps, WordRowsOut, Words, WordsOut, f64, i32, i64, u64, u8
)

# An object of the image at hand.
cdef struct Target:
    u64 counted
    u64 taken
    f64 area
    i32 row
    u8 traits

# `window` is where its candidates lie. It begins as a false positive, which is ignored in the cells of `ignored`.
cdef struct Detection:
    Box box
    Box window
    i32 label
    i32 rank
    u64 hits
    u64 ignored

# One class in the image at hand, and its detections so far. Stale unless `visit` is current.
cdef struct Group:
    i64 visit
    i32 detections
    u8 checks
    f64 last_score
    BoxPointer last_box

cdef Steps steps_of(object steps)
cdef u64 cells_at(Steps steps, f64 value) noexcept nogil

@cython.final
cdef class Matcher:
    cdef Overlap overlap
    cdef bint best_only
    cdef bint first_object_wins
    cdef bint rank_in_image
    cdef bint drop_without_area
    cdef bint drop_without_sides
    cdef u8 default_checks

    cdef Steps by_overlap
    cdef Steps by_object_area
    cdef Steps by_detection_area
    cdef f64 lowest_threshold
    cdef u64 all_cells

    cdef Longs detection_starts  # of each image, in `detection_rows`
    cdef Ints detection_rows
    cdef Ints detection_labels
    cdef Floats scores
    cdef Words detection_cells  # None if the subsets go by area alone
    cdef Longs object_starts
    cdef Ints object_rows
    cdef Ints object_labels
    cdef Floats areas
    cdef Words object_cells
    cdef Bytes traits
    cdef Longs check_starts  # only if the labels are federated
    cdef Ints check_labels
    cdef Bytes checks

    cdef IntsOut ranks
    cdef WordRowsOut outcomes  # for each detection, the cells where it is a hit and where it is ignored
    cdef BytesOut flags
    cdef BytesOut object_flags
    cdef WordsOut counted  # for each object, the cells where it has to be found
    cdef IntsOut partners  # for each detection, the object that it took in `partner_cell`
    cdef u64 partner_cell

    cdef BoxIndex index
    cdef Target* targets
    cdef Group* groups
    cdef Detection* detections
    cdef Entries queue  # the detections by score
    cdef Entries candidates  # positions in `targets`, by overlap
    cdef Entries spare
    cdef list scratch

    cdef inline Group* group_of(self, i64 label, i64 image) noexcept nogil
    cdef void arrange_objects(self, i64 image) noexcept nogil
    cdef void read_checks(self, i64 image) noexcept nogil
    cdef i64 queue_detections(self, i64 image) noexcept nogil
    cdef i64 find_matchable(self, i64 image, i64 count) noexcept nogil
    cdef void write_outcomes(self, i64 count) noexcept nogil
    cdef inline u8 find_flags(self, Group* group, BoxPointer box, f64 score) noexcept nogil
    cdef inline i64 find_candidates(self, Detection* detection) noexcept nogil
    cdef void order_candidates(self, i64 count) noexcept nogil
    cdef inline void choose(self, Detection* detection, i64 count) noexcept nogil
    cdef inline u64 claim(self, BoxPointer box, i64 candidate, u64 offered) noexcept nogil
    cdef i64 keep_best(self, i64 count) noexcept nogil
