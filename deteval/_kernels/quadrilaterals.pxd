from deteval._kernels.overlap cimport RegionOverlap
from deteval._kernels.types cimport FloatRows, const_f64p, f64, i64

cdef struct Point:
    f64 x, y

ctypedef Point* Points

cdef void unpack(const_f64p values, i64 count, f64 to_radians, Point origin, Points corners) noexcept nogil
cdef f64 turn(Point a, Point b, Point c) noexcept nogil
cdef f64 signed_area(Points points, i64 count) noexcept nogil
cdef i64 turns_beyond(Points corners, f64 direction, f64 least) noexcept nogil
cdef f64 area_within(Points subject, Points window, i64 sides) noexcept nogil

cdef class QuadrilateralOverlap(RegionOverlap):
    cdef FloatRows detection_values
    cdef f64 detection_unit
    cdef FloatRows object_values
    cdef f64 object_unit

    cdef f64 shared_area(self, i64 detection, i64 target) noexcept nogil
