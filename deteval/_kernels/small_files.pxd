from deteval._kernels.types cimport i64
from libc.stdio cimport FILE

cdef struct Buffer:
    char* text
    i64 length
    i64 capacity

cdef bint append_file(Buffer* buffer, FILE* file) noexcept nogil
