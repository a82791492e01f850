"""When DWFormer's CPU kernels run. They take half a second to load, and four seconds to compile once.

They match the plain model to about 1e-6. So that a call repeats exactly, the choice rests on the frame and the job,
never on earlier calls or on what is cached.
"""

from functools import cache

import torch
from platformdirs import user_cache_path

from udctoolbox.core.caches import Memo
from udctoolbox.core.console import note
from udctoolbox.core.seeding import seeded

# In pixels.
_GAINS, _REPAYS_LOADING, LONG_JOB = 10_000, 120_000, 1_000_000


def kernel_memo() -> Memo:
    """Machine code stays out of ``UDCTOOL_CACHE``, to which other users may be able to write."""
    return Memo(user_cache_path("udctoolbox") / "kernels")


def use_kernels(pixels: int, *, long_job: bool, bf16: bool) -> bool:
    repays = pixels >= _REPAYS_LOADING or (long_job and not bf16 and pixels >= _GAINS)
    return repays and kernels_build(training=False, bf16=bf16)


@cache
def kernels_build(*, training: bool, bf16: bool) -> bool:
    """Try the kernels on a tiny model. They rest on private APIs of Numba and llvmlite, which a release may change."""
    from udctoolbox.restorers.dwformer.model import DWFormer

    with seeded("kernels"), torch.device("cpu"), torch.inference_mode(False), torch.set_grad_enabled(training):
        model = DWFormer(width=12, depths=(1, 1, 1, 1, 1))
        try:
            if training:
                from udctoolbox.restorers.dwformer.cpu.stages import run_stage

                with torch.autocast("cpu", enabled=bf16):
                    run_stage(model.stages[0], torch.rand(4, 12, 8, 64)).sum().backward()
            else:
                from udctoolbox.restorers.dwformer.cpu.bands import BandedDWFormer

                BandedDWFormer(model, bf16)(torch.rand(1, 3, 16, 256))
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".partition("\n")[0]
            note(f"DWFormer's CPU kernels cannot be built, so the slower plain model runs. {reason}")
            return False
    return True
