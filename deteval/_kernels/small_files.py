"""Read many small files into one text, without the GIL and without an object for each."""

import cython
from cython import NULL, address, cast
from cython.cimports.cpython.bytes import PyBytes_FromStringAndSize
from cython.cimports.deteval._kernels.small_files import Buffer
from cython.cimports.deteval._kernels.types import Bytes, LongsOut, i64, u8
from cython.cimports.libc.stdio import _IONBF, FILE, fclose, ferror, fopen, fread, setvbuf
from cython.cimports.libc.stdlib import free, realloc
from cython.cimports.libc.string import memcmp, memmove, strlen

SPARE = cython.declare(i64, 1 << 16)  # the least room offered to a read
BYTE_ORDER_MARK = cython.declare(u8[3], [0xEF, 0xBB, 0xBF])


def append_file(buffer: cython.pointer[Buffer], file: cython.pointer[FILE]) -> cython.bint:
    """Leaves room for one more byte. False if reading failed or memory ran out."""
    setvbuf(file, NULL, _IONBF, 0)
    while True:
        if buffer.capacity - buffer.length < SPARE:
            larger: cython.p_char = cast(cython.p_char, realloc(buffer.text, 2 * buffer.capacity + SPARE))
            if larger == NULL:
                return False
            buffer.text, buffer.capacity = larger, 2 * buffer.capacity + SPARE
        room: i64 = buffer.capacity - buffer.length
        count: i64 = fread(buffer.text + buffer.length, 1, room, file)
        buffer.length += count
        if count < room:
            return not ferror(file)


def read_files(paths: Bytes, separator: u8, lengths: LongsOut) -> bytes | None:
    """The files without their byte-order marks, each followed by `separator`, or None if one cannot be read.

    `paths` holds a path and a zero byte for each of `lengths`.
    """
    buffer = cython.declare(Buffer)
    buffer.text, buffer.length, buffer.capacity = NULL, 0, 0
    path: cython.p_char = cast(cython.p_char, address(paths[0]))
    is_read: cython.bint = True
    index: i64
    with cython.nogil:
        for index in range(lengths.shape[0]):
            start: i64 = buffer.length
            file: cython.pointer[FILE] = fopen(path, "rb")
            is_read = file != NULL and append_file(address(buffer), file)
            if file != NULL:
                fclose(file)
            if not is_read:
                break
            if buffer.length - start >= 3 and memcmp(buffer.text + start, BYTE_ORDER_MARK, 3) == 0:
                buffer.length -= 3
                memmove(buffer.text + start, buffer.text + start + 3, buffer.length - start)
            buffer.text[buffer.length] = separator
            buffer.length += 1
            lengths[index] = buffer.length - start
            path += strlen(path) + 1
    try:
        return PyBytes_FromStringAndSize(buffer.text, buffer.length) if is_read else None
    finally:
        free(buffer.text)
