from deteval._kernels.types cimport Text, f64, i64, u64

cdef f64 number_in(Text word, i64 length, i64 room, bint decimal_comma) noexcept nogil
cdef bint same_text(Text text, i64 span, i64 other) noexcept nogil
cdef u64 hash_of(Text text, i64 span, u64 seed) noexcept nogil
cdef bint is_plain(Text word, i64 length) noexcept nogil
