from deteval._kernels.overlap cimport BoxPointer, BoxlessOverlap
from deteval._kernels.types cimport FloatRows, Floats, f64

cdef f64 beyond(f64 position, f64 start, f64 length) noexcept nogil

cdef class KeypointOverlap(BoxlessOverlap):
    cdef FloatRows detection_points
    cdef FloatRows object_points
    cdef Floats object_areas
    cdef Floats variances
    cdef f64 least

    cdef f64 measure(self, BoxPointer detection, BoxPointer target, bint is_region) noexcept nogil
