cimport cython

from deteval._kernels.types cimport IntsOut, LongsOut, const_i64p, i32p, i64

@cython.final
cdef class Words:
    cdef object convert
    cdef list words
    cdef dict keys
    cdef dict keys_of_tokens

    cdef object key_of_token(self, bytes token)

@cython.final
cdef class Numbering:
    cdef LongsOut keys
    cdef IntsOut slots  # 1 + the number of the key that hashed here, or 0
    cdef i64 count
    cdef i64 shift

    cdef i64 number_until_full(self, const_i64p keys, i32p numbers, i64 length) noexcept nogil
