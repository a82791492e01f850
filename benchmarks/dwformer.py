"""DWFormer's fast paths against the plain model at its best settings, on a GPU if there is one.

    python benchmarks/dwformer.py inference [--model MODEL] [--size 1024 2048]
    python benchmarks/dwformer.py training [--batch 16 --crop 256]

The peers' compilation takes minutes; --quick leaves them out.
"""

import argparse
import os
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import tuned  # noqa: F401

# isort: split
import torch
from timing import race
from torch import Tensor, nn

import udctoolbox
from udctoolbox.core.devices import computes_in_bf16, pick_device
from udctoolbox.inference.images import ready
from udctoolbox.inference.runtime import DTYPES
from udctoolbox.restorers.dwformer.model import DWFormer
from udctoolbox.training.graphs import graphed
from udctoolbox.training.task import Batch, Losses

DEVICE = pick_device()
GPU = DEVICE.type == "cuda"
LAST = torch.channels_last


@torch.no_grad()
def inference(options: argparse.Namespace) -> None:
    model = ready(options.model or DWFormer(head_gain=1.0).eval())
    frame = torch.rand(1, 3, *options.size, device=DEVICE).contiguous(memory_format=LAST)
    precisions = ["fp16"] if GPU else ["fp32", *["bf16"] * computes_in_bf16(DEVICE)]
    ours = {f"ours, {name}": model.for_inference(DTYPES[name], compiled=True) for name in precisions}
    contenders: dict[str, Callable[[], object]] = {name: partial(network, frame) for name, network in ours.items()}
    plain, plain_frame = (deepcopy(model).half(), frame.half()) if GPU else (model, frame)
    if GPU or options.quick:
        contenders["plain"] = partial(plain, plain_frame)
    if not options.quick:
        torch._inductor.config.freezing = True
        contenders["plain under torch.compile, frozen"] = partial(torch.compile(plain), plain_frame)
        if not GPU:
            contenders["plain under onnxruntime"] = _onnxruntime(model, frame)
    race(f"DWFormer on {options.size[1]}x{options.size[0]}", contenders, rounds=5 if GPU else 2)
    crop = frame[..., :256, :512].contiguous(memory_format=LAST)
    torch.backends.cudnn.allow_tf32 = False
    for name, network in ours.items():
        print(f"  {name}: {-10 * (network(crop) - model(crop)).square().mean().log10():.0f} dB against plain fp32")


def _onnxruntime(model: nn.Module, frame: Tensor) -> Callable[[], object]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    with TemporaryDirectory() as folder:
        path = Path(folder) / "plain.onnx"
        torch.onnx.export(model, (frame.contiguous(),), path, input_names=["frame"], external_data=False, verbose=False)
        session = onnxruntime.InferenceSession(path)
    return partial(session.run, None, {"frame": frame.contiguous().numpy()})


def _compile_by_block(model: DWFormer) -> None:
    """Blocks of one kind share their code, so this takes a fraction of the time of compiling the model whole."""
    torch._dynamo.config.recompile_limit = 64
    for block in (block for stage in model.stages for block in stage):
        block.compile(dynamic=False)
    model.compiled = True  # and the layers between the stages


def training(options: argparse.Namespace) -> None:
    degraded, clean = torch.rand(2, options.batch, 3, options.crop, options.crop, device=DEVICE)

    def step(dtype: torch.dtype, layout: torch.memory_format, form: str = "plain") -> Callable[[], None]:
        model = DWFormer().to(DEVICE, memory_format=layout)
        optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
        scaler = torch.amp.GradScaler(enabled=dtype == torch.float16)
        if form == "ours":
            model.speed_up_training(compiled=True)
        if form == "compiled":
            _compile_by_block(model)
        batch = Batch(*(half.contiguous(memory_format=layout) for half in (degraded, clean)))

        def one_pass(batch: Batch) -> Losses:
            with torch.autocast(DEVICE.type, dtype, enabled=dtype != torch.float32):
                loss = (model(batch.degraded) - batch.clean).abs().mean()
            scaler.scale(loss).backward()
            return {}

        # The compiled peer gets a CUDA graph too.
        passes = cache(lambda: graphed(one_pass, batch, model) if GPU and form != "plain" else one_pass)

        def run() -> None:
            passes()(batch)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

        return run

    best, eager = torch.bfloat16 if computes_in_bf16(DEVICE) else torch.float32, torch.float16 if GPU else torch.float32
    contenders = {
        f"ours, {best}": step(best, LAST, "ours"),
        f"plain eager, {eager}": step(eager, torch.contiguous_format),
        f"plain eager, {eager}, channels-last": step(eager, LAST),
    }
    if GPU and not options.quick:
        contenders[f"plain under torch.compile, {best}"] = step(best, LAST, "compiled")
    race(
        f"A DWFormer training step on {options.batch} x {options.crop}x{options.crop}",
        contenders,
        3 if GPU else 5,
        repeats=5,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", choices=["inference", "training"])
    parser.add_argument("--model", type=udctoolbox.load, help="trained weights, for the accuracy")
    parser.add_argument("--size", type=int, nargs=2, default=(1024, 2048))
    parser.add_argument("--batch", type=int, default=16 if GPU else 4)
    parser.add_argument("--crop", type=int, default=256 if GPU else 128)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    (inference if options.work == "inference" else training)(options)


if __name__ == "__main__":
    main()
