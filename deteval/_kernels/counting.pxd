from deteval._kernels.types cimport const_f64p, f64p, i32p, i64, u8

# A row of a ranking, as the bits of a byte. A row that is neither a hit nor a false positive is ignored.
cdef enum:
    HIT = 1
    FALSE_POSITIVE = 2
    REPORT = 4  # the counts so far are wanted at this row

cdef struct Counts:
    double hits
    double false_positives

cdef i64 count_rows(
    const u8* states, const_f64p weights, i64 length, Counts* total, i32p rows, f64p hits, f64p false_positives
) noexcept nogil
