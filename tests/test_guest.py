"""Importing or calling the library changes nothing in the host. Imports count, so this file runs as a fresh process."""

import logging
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

TINY = dict(type="DWFormer", width=8, depths=(1, 1, 1, 1, 1))
OTHERS = [logging.getLogger(name) for name in ("", "urllib3", "onnxscript", "numba", "PIL")]


def host_state(model=None):
    tensors = model.state_dict().items() if model else ()
    return dict(
        {f"${name}": value for name, value in os.environ.items()},
        path=list(sys.path),
        loggers=[(logger.level, logger.disabled) for logger in OTHERS],
        logging=(logging.root.manager.disable, list(logging.root.handlers)),
        streams=(sys.stdout, sys.stderr, sys.excepthook),
        start_method=multiprocessing.get_start_method(allow_none=True),
        torch=(torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled()),
        backends=(torch.backends.cudnn.benchmark, torch.backends.cuda.flash_sdp_enabled()),
        modes=[(part.training, len(part._forward_hooks)) for part in model.modules()] if model else [],
        weights=[(name, tensor.data_ptr(), tensor.stride(), tensor.tolist()) for name, tensor in tensors],
    )


def unchanged(call, model=None):
    before, result = host_state(model), call()
    after = host_state(model)
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    assert not changed, f"line {call.__code__.co_firstlineno} changed {changed}"
    return result


def use_the_library(heavy):
    udctoolbox = unchanged(lambda: __import__("udctoolbox"))
    unchanged(lambda: udctoolbox.plugins())
    model, frame = sys.modules["udctoolbox.registry"].RESTORERS.build(TINY), torch.rand(3, 32, 48)
    torch.save(model.state_dict(), "bare.pth")
    config = dict(model=TINY, task=dict(type="Supervised", losses=dict(l1=dict(type="L1"))), crop_size=16, batch_size=2)
    config |= dict(optimizer=dict(type="Adam", lr=1e-3), steps=1, custom_imports=["beside"])
    with open("beside.py", "w"), open("run.py", "w") as file:  # noqa: PTH123
        file.writelines(f"{key} = {value!r}\n" for key, value in config.items())

    def restore_in_threads():
        with ThreadPoolExecutor(4) as pool:
            first, *others = pool.map(lambda _: udctoolbox.restore(model, frame), range(8))
        assert all(torch.equal(first, other) for other in others)

    calls = [
        restore_in_threads,
        lambda: udctoolbox.load(udctoolbox.save(model, "model.safetensors")),
        lambda: udctoolbox.import_weights("bare.pth", "imported.safetensors", model=TINY),
        lambda: udctoolbox.synthesize("sgm_toled", output="pairs", count=2, size=(48, 48)),
        lambda: udctoolbox.restore_files(model, "pairs/LQ", "restored"),
        lambda: udctoolbox.evaluate(model, "pairs"),
        lambda: udctoolbox.check("pairs"),
        lambda: udctoolbox.measure(model, (16, 16)),
    ]
    heavy_calls = [
        lambda: udctoolbox.export(model, "model.onnx", int8=True, data="pairs"),
        lambda: udctoolbox.restore("model.onnx", frame),
        lambda: udctoolbox.train("run.py", data="pairs", work_dir="run"),
    ]
    for call in calls + heavy_calls * bool(heavy):
        unchanged(call, model)


@pytest.mark.parametrize("heavy", ["", pytest.param("with export and training", marks=pytest.mark.slow)])
def test_the_host_is_left_as_it_was(heavy):
    tuned = ("MALLOC_", "GOMP_", "THP_", "ORT_", "TORCHINDUCTOR_", "LD_LIBRARY_PATH")  # by other tests in this process
    environment = {name: value for name, value in os.environ.items() if not name.startswith(tuned)}
    done = subprocess.run([sys.executable, "-P", __file__, heavy], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_the_command_tunes_its_process_and_those_it_starts(udctool, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    udctool("--help")
    assert "GOMP_SPINCOUNT" in os.environ and os.environ.keys() & {"MALLOC_MMAP_THRESHOLD_", "THP_MEM_ALLOC_ENABLE"}


if __name__ == "__main__":
    use_the_library(sys.argv[1])
