from deteval._kernels.records cimport ColumnPointer
from deteval._kernels.types cimport i64, i64p

cdef bint copy_number(object value, i64p cell)
cdef bint copy_numbers(object value, i64p cells, i64 width)
cdef void mark_absent(ColumnPointer column, i64p cells)
