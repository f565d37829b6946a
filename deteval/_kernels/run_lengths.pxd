# COCO's text for a mask. Its pixels are read column by column, as runs that are out and in by turns. From the
# fourth on, a run is written as its difference from the last of its kind. A number is written in two's complement,
# five bits a character with the lowest first.

from deteval._kernels.overlap cimport RegionOverlap
from deteval._kernels.types cimport Bytes, LongRows, Text, f64, f64p, i64

cdef enum:
    FIRST_CHARACTER = 48
    DIGIT_BITS = 5
    DIGIT = 0x1F
    SIGN = 0x10  # in a number's last character
    MORE = 0x20  # another character follows
    LONGEST_NUMBER = 8

# Reads a mask strip by strip. A strip is the `length` pixels from `first` up to `stop`, which follow a `gap`.
cdef struct Reader:
    Text at, end
    i64 first, stop, gap, length
    bint is_sound

cdef struct Extent:
    i64 top, bottom, area

ctypedef Reader* ReaderPointer
ctypedef Extent* ExtentPointer

cdef i64 next_number(ReaderPointer reader) noexcept nogil
cdef bint next_strip(ReaderPointer reader) noexcept nogil
cdef Reader reader_of(Text text, i64 first, i64 stop) noexcept nogil
cdef i64 step_across(ReaderPointer reader, i64 height, i64 bottom, ExtentPointer extent) noexcept nogil
cdef i64 survey_mask(Reader reader, i64 height, i64 width, f64p box) noexcept nogil

cdef class MaskOverlap(RegionOverlap):
    cdef Bytes detection_text
    cdef LongRows detection_spans
    cdef Bytes object_text
    cdef LongRows object_spans

    cdef f64 shared_area(self, i64 detection, i64 target) noexcept nogil
