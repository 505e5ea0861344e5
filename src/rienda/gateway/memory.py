"""Memory settings for a process that does nothing but serve."""

import ctypes
import gc

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
KEPT_FREE_BYTES = 16 * 2**20
OWN_MAPPING_FROM_BYTES = 2**20


def tune_for_serving() -> None:
    gc.freeze()  # what is loaded by now lives for ever, so collections needn't visit it
    gc.set_threshold(20_000, 20, 20)
    # glibc would hand each request's buffers back to the system, and fault them in again for the next.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_TRIM_THRESHOLD, KEPT_FREE_BYTES)
        mallopt(_MMAP_THRESHOLD, OWN_MAPPING_FROM_BYTES)
