from deteval._kernels.types cimport Text, u64

cdef Text skip_space(Text at) noexcept nogil
cdef Text skip_plain_text(Text at) noexcept nogil
cdef Text skip_string(Text at) noexcept nogil
cdef Text skip_colon(Text at) noexcept nogil
cdef Text skip_number(Text at) noexcept nogil
cdef Text skip_value(Text at) noexcept nogil
cdef u64 load(Text at) noexcept nogil
cdef bint is_plain_text(u64 word) noexcept nogil
cdef Text skip_escape(Text at) noexcept nogil
cdef Text skip_digits(Text at) noexcept nogil
cdef Text skip_scalar(Text at) noexcept nogil
cdef Text skip_plain_numbers(Text first) noexcept nogil
