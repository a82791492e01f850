"""The process that the toolbox runs in. The library leaves it as it is; only the command tunes it."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SET_ON_IMPORT = {"cv2": "LD_LIBRARY_PATH", "torch._dynamo": "TORCHINDUCTOR_CACHE_DIR"}
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": (-3, 512 << 20), "MALLOC_TRIM_THRESHOLD_": (-1, 1 << 30)}  # mallopt's arguments


def tune_process() -> None:
    """Tune the allocator and OpenMP for large frames, here and in child processes. Call it before importing torch."""
    # Threads that spin for long while they wait are ten times slower as soon as another program shares the cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if os.environ.keys() & _MALLOC.keys():
        return
    # glibc gives blocks over 32 MB back to the system, which must clear them again: a fifth of a frame's time.
    if all(_mallopt(*arguments) for arguments in _MALLOC.values()):
        os.environ.update({name: str(size) for name, (_, size) in _MALLOC.items()})
    else:  # huge pages make fresh memory cheaper, but their alignment would fragment memory that is kept
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def release_large_blocks() -> None:
    """For a command that holds many 12 MP frames: kept blocks of that size would leave gigabytes of holes."""
    _mallopt(_MALLOC["MALLOC_MMAP_THRESHOLD_"][0], 100 << 20)


def _mallopt(parameter: int, value: int) -> bool:
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    return bool(mallopt and mallopt(parameter, value))


@contextmanager
def keeping_environment() -> Iterator[None]:
    """Undo what libraries do when first used: OpenCV and torch set variables, and some fix the start method."""
    import multiprocessing

    start_method = multiprocessing.get_start_method(allow_none=True)
    before = {name: os.environ.get(name) for module, name in _SET_ON_IMPORT.items() if module not in sys.modules}
    try:
        yield
    finally:
        multiprocessing.set_start_method(start_method, force=True)
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
