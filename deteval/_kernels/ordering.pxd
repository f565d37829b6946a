from deteval._kernels.types cimport Floats, WordsOut, f64, i64, u64

cdef struct Entry:
    f64 key
    i64 item

ctypedef Entry* Entries

cdef void sort_entries(Entries entries, Entries spare, i64 count) noexcept nogil
cdef void sort_few(Entries entries, Entries spare, i64 count) noexcept nogil
cdef void merge_halves(Entries halves, Entries out, i64 count) noexcept nogil
cdef u64 falling_bits(f64 score) noexcept nogil
cdef bint sort_by_whole_score(WordsOut rows, Floats scores)
