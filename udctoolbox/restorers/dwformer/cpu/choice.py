"""When a frame repays the CPU's kernels, which take half a second to load, and four seconds to compile once.

They match the plain model to about 1e-6. So that a call repeats exactly, the choice rests on the frame and the job,
and on what came before only until they are compiled.
"""

from platformdirs import user_cache_path

from udctoolbox.core.caches import Memo

# In pixels.
_GAINS, _REPAYS_LOADING, REPAYS_COMPILING = 10_000, 120_000, 1_000_000
_waited = 0


def kernel_memo() -> Memo:
    """Machine code stays out of ``UDCTOOL_CACHE``, to which other users may be able to write."""
    return Memo(user_cache_path("udctoolbox") / "kernels")


def use_kernels(pixels: int, *, long_job: bool, bf16: bool) -> bool:
    global _waited
    if pixels < _REPAYS_LOADING:
        return long_job and not bf16 and pixels >= _GAINS
    _waited += pixels
    return long_job or bf16 or _waited >= REPAYS_COMPILING or kernel_memo().read("compiled") is not None


def note_compiled() -> None:
    if kernel_memo().read("compiled") is None:
        kernel_memo().write("compiled", b"")
