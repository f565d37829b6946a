cimport cython

from deteval._kernels.curves cimport Tracer
from deteval._kernels.types cimport Floats, FloatsOut, Ints, IntsOut, Longs, LongsOut, Words, f64, i32, i32p, i64

@cython.final
cdef class Resampler(Tracer):
    cdef Longs class_plain
    cdef Ints plain_images
    cdef Longs class_blocks
    cdef Ints block_images
    cdef Ints block_starts
    cdef Words source_hits
    cdef Words source_false_positives
    cdef Ints source_plain
    cdef IntsOut plain_weights  # their running sum, in the class at hand

    cdef Floats recall_points  # None if every recall is read
    cdef Floats point_shares  # what the precision at each point adds to the area
    cdef LongsOut needed
    cdef i64 steps  # the area is the sum of `step_shares` times the envelope at `step_hits`
    cdef LongsOut step_hits
    cdef FloatsOut step_shares

    cdef i32 redraw(self, i64 label, i32p weights) except -1 nogil
    cdef Py_ssize_t repeat_blocks(self, i64 first, i64 stop, i32p weights) except -1 nogil  # making room can fail
    cdef void find_steps(self, i64 objects) noexcept nogil
    cdef f64 area(self, i64 hits, i64 objects) noexcept nogil
