from deteval._kernels.types cimport Text, f64p, i64, i64p, u64, u64p

cdef Text read_number(Text at, f64p value) noexcept nogil
cdef Text read_integer(Text at, i64p value) noexcept nogil
cdef u64 load_digits(Text at) noexcept nogil
cdef u64 non_digits(u64 word) noexcept nogil
cdef u64 digit_count(u64 marks) noexcept nogil
cdef u64 digits_value(u64 word) noexcept nogil
cdef u64 first_digits(u64 word, u64 count) noexcept nogil
cdef Text append_digits(Text at, u64p total) noexcept nogil
cdef bint divide_exactly(u64 digits, i64 decimals, f64p value) noexcept nogil
cdef Text read_with_library(Text at, f64p value) noexcept nogil
cdef Text read_negative(Text at, f64p value) noexcept nogil
