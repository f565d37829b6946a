from deteval._kernels.records cimport ColumnPointer
from deteval._kernels.types cimport Text, f64p, i64, i64p, u8p

cdef Text read_shape(Text at, ColumnPointer column, i64 row) noexcept nogil
cdef Text next_token(Text at) noexcept nogil
cdef Text read_list(Text at, f64p numbers, i64p length) noexcept nogil
cdef Text read_lists(Text at, f64p numbers, i64p length) noexcept nogil
cdef Text read_characters(Text at, u8p characters, i64p length) noexcept nogil
cdef Text read_size(Text at, i64p cells) noexcept nogil
cdef Text read_runs(Text at, ColumnPointer column, i64p cells) noexcept nogil
