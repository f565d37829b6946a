cimport cython

from deteval._kernels.records cimport ColumnPointer, Columns, MAX_COLUMNS
from deteval._kernels.types cimport Text, i64, i64p, u64

cdef struct Lead:  # the bytes before a value; column -1 if it is unwanted
    Text text
    i64 length
    i64 column

cdef bint repeats(Text at, Lead* lead) noexcept nogil
cdef Text next_token(Text at) noexcept nogil
cdef Text read_float(Text at, i64p cell) noexcept nogil
cdef Text read_floats(Text at, i64p cells, i64 count) noexcept nogil
cdef Text read_flag(Text at, i64p cell) noexcept nogil

@cython.final
cdef class RecordReader:
    cdef Columns columns
    cdef list names
    cdef Text[MAX_COLUMNS] name_text
    cdef i64[MAX_COLUMNS] name_length
    cdef u64 required
    cdef Lead[MAX_COLUMNS] leads
    cdef Text text
    cdef readonly bint closed  # whether the last read reached the array's end

    cdef inline Text skip_separator(self, Text at, bint lines) noexcept nogil
    cdef inline Text read_record(self, Text at, i64 row) noexcept nogil
    cdef bint learn(self, Lead* lead, Text at, Text separator) noexcept nogil
    cdef inline Text read_value(self, Text at, ColumnPointer column, i64 row) noexcept nogil
    cdef Text keep_place(self, Text at, i64p cell, i64 base) noexcept nogil
    cdef inline bint fill_absent(self, u64 present, i64 row) noexcept nogil
