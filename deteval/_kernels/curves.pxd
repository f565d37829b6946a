from deteval._kernels.counting cimport Counts
from deteval._kernels.types cimport (
    BytesOut, Floats, FloatsOut, Ints, IntsOut, Longs, LongsOut, WordRows, WordsOut, f64, f64p, i64
)

cdef enum:  # the fields of a `CellRun`
    WORD, FIRST_BIT, LENGTH, SUBSET, FIRST_THRESHOLD

cdef class Tracer:
    cdef WordRows outcomes
    cdef Ints ranks
    cdef Floats scores
    cdef i64 cap
    cdef f64 epsilon  # added to the denominator of precision

    cdef i64 length  # the class's detections within the cap, in rank order
    cdef IntsOut rows
    cdef WordsOut hit_words, ignored_words

    cdef i64 events  # those of them that are not alike at every threshold
    cdef IntsOut event_indices
    cdef WordsOut event_hits, event_false_positives
    cdef IntsOut plain_before  # the plain false positives before each event, and last those in all

    cdef BytesOut states
    cdef IntsOut hit_events
    cdef FloatsOut hit_counts, envelope

    cdef void make_room(self, i64 events)
    cdef void gather(self, Longs order, i64 first, i64 stop) noexcept nogil
    cdef void find_events(self, i64 first_bit, i64 bits) noexcept nogil
    cdef Counts count(self, i64 bit) noexcept nogil
    cdef void sample_precision(self, LongsOut needed, i64 hits, f64p out) noexcept nogil
    cdef void sample_scores(self, LongsOut needed, i64 hits, f64p out) noexcept nogil

cdef void hits_needed(Floats recall_points, i64 objects, LongsOut needed) noexcept nogil
