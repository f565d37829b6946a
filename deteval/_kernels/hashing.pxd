from deteval._kernels.types cimport f64, u64

cdef u64 mix(u64 state, u64 word) noexcept nogil
cdef u64 mix_number(u64 state, f64 number) noexcept nogil
