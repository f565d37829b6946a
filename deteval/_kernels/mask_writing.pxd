cimport cython

from deteval._kernels.ordering cimport Entries
from deteval._kernels.types cimport Text, const_f64p, f64, i64, i64p, u8p

cdef struct Point:  # on the fine grid
    i64 x, y

cdef Point fine_point(const_f64p corner) noexcept nogil
cdef i64 along(i64 start, f64 slope, i64 steps) noexcept nogil
cdef i64 steps_before(i64 start, f64 slope, i64 middle) noexcept nogil
cdef bint are_alike(Text first, Text second) noexcept nogil

@cython.final
cdef class MaskWriter:
    cdef Entries crossings  # the key is the pixel's number, counted column by column, and the item is its column
    cdef Entries strips  # the key is a strip's first pixel, and the item is its stop
    cdef Entries spare
    cdef i64p column_starts
    cdef i64 crossing_count
    cdef i64 strip_count
    cdef i64 room
    cdef list scratch

    cdef u8p characters
    cdef object buffer
    cdef i64 used
    cdef i64 capacity
    cdef i64 runs  # of the mask at hand
    cdef i64[2] earlier_runs

    cdef int make_room(self, i64 more) except -1 nogil
    cdef int begin_text(self, i64 runs) except -1 nogil
    cdef inline void write_run(self, i64 length) noexcept nogil
    cdef int write_strips(self, i64 pixels) except -1 nogil
    cdef inline void cross(self, i64 column, i64 row, i64 height) noexcept nogil
    cdef void pair_crossings(self, i64 width) noexcept nogil
    cdef int trace_edge(self, Point a, Point b, i64 height, i64 width) except -1 nogil
    cdef inline void trace_line(self, Text above, Text line, i64 y, i64 height, i64 width) noexcept nogil
