from deteval._kernels.types cimport FloatRows, Floats, Longs, const_f64p, f64, i64

cdef enum Layout:
    XYWH
    XYXY
    CXCYWH

cdef struct Box:
    f64 left, top, right, bottom
    f64 width, height
    i64 row

cdef class Overlap:
    cdef FloatRows detections, objects
    cdef Layout detection_layout, object_layout
    cdef Floats areas  # of the detections, or None if their boxes give them
    cdef f64 margin  # added to every length: 1 where a box includes its last pixel
    cdef bint single_precision

    cdef void detection_box(self, i64 row, Box* box) noexcept nogil
    cdef void object_box(self, i64 row, Box* box) noexcept nogil
    cdef f64 detection_area(self, Box* detection) noexcept nogil
    cdef void search_window(self, Box* detection, f64 least, Box* window) noexcept nogil
    cdef f64 measure(self, Box* detection, Box* target, bint is_region) noexcept nogil

cdef class BoxlessOverlap(Overlap):
    cdef void search_window(self, Box* detection, f64 least, Box* window) noexcept nogil

cdef class RegionOverlap(Overlap):
    cdef Floats detection_sizes, object_sizes
    cdef f64 least

    cdef f64 shared_area(self, i64 detection, i64 target) noexcept nogil

ctypedef Box* BoxPointer

cdef void unpack(const_f64p values, Layout layout, BoxPointer box) noexcept nogil
cdef f64 single_precision_iou(BoxPointer a, BoxPointer b) noexcept nogil

cdef class PrecomputedOverlap(BoxlessOverlap):
    cdef Floats values
    cdef Longs row_starts
    cdef Longs columns

    cdef f64 measure(self, BoxPointer detection, BoxPointer target, bint is_region) noexcept nogil
