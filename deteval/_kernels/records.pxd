# How both record readers, for JSON text and for dictionaries, fill a column: eight-byte cells.

from deteval._kernels.types cimport f64p, i64, i64p, u8p

cdef enum Kind:
    NUMBER  # doubles; NaN if absent
    FLAG    # a double that may be written as true or false
    KEY     # an integer, or a stand-in for a text
    OTHER   # the place of a value that the JSON library will read
    SHAPE   # the cells below, with the shape's numbers or characters in the column's pools

cdef enum:
    FORM, HEIGHT, WIDTH, LENGTH

cdef enum:  # the forms, as in `RawSegmentation`; 0 if absent
    FLAT = 1
    NESTED
    RUNS
    CODED_RUNS

cdef struct Column:
    Kind kind
    i64 width
    bint required
    i64 absent
    i64p cells
    f64p numbers  # the rest is for shapes
    u8p characters
    i64 numbers_used, characters_used, last_row

ctypedef Column* ColumnPointer

cdef enum:
    MAX_COLUMNS = 64
    LENGTH_BITS = 28  # a place in the text is its start, then its length in this many bits

cdef i64 ABSENT_KEY  # the lowest 64-bit integer; stand-ins count up from it
cdef i64 LOWEST_INTEGER  # keys from here up stand for themselves

cdef class Columns:
    cdef Column[MAX_COLUMNS] columns
    cdef i64 count
    cdef readonly i64 capacity
    cdef readonly tuple fields
    cdef readonly list cells
    cdef readonly dict pools
