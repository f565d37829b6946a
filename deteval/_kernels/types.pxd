# The C types of the kernels, named once so that annotations stay plain Python.

ctypedef unsigned char u8
ctypedef int i32
ctypedef long long i64
ctypedef unsigned long long u64
ctypedef float f32
ctypedef double f64

# Pointers.
ctypedef const unsigned char* Text
ctypedef u8* u8p
ctypedef i32* i32p
ctypedef i64* i64p
ctypedef u64* u64p
ctypedef f64* f64p
ctypedef const f64* const_f64p
ctypedef const i64* const_i64p

# A step function: see `Steps` in deteval.engine.
cdef struct Steps:
    const f64* edges
    const u64* cells
    i64 half

# Contiguous arrays that a kernel reads, ...
ctypedef const u8[::1] Bytes
ctypedef const i32[::1] Ints
ctypedef const i64[::1] Longs
ctypedef const u64[::1] Words
ctypedef const f64[::1] Floats
ctypedef const i32[:, ::1] IntRows
ctypedef const i64[:, ::1] LongRows
ctypedef const u64[:, ::1] WordRows
ctypedef const f64[:, ::1] FloatRows
ctypedef const u8[:, :, ::1] Bitmaps

# ... and that it writes.
ctypedef u8[::1] BytesOut
ctypedef i32[::1] IntsOut
ctypedef i64[::1] LongsOut
ctypedef u64[::1] WordsOut
ctypedef f64[::1] FloatsOut
ctypedef i64[:, ::1] LongRowsOut
ctypedef u64[:, ::1] WordRowsOut
ctypedef f64[:, ::1] FloatRowsOut
