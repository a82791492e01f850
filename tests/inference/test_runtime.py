import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import udctoolbox
from udctoolbox import InputError
from udctoolbox.inference import cost
from udctoolbox.inference.cost import count_macs
from udctoolbox.inference.runtime import Runtime
from udctoolbox.layers.tiling import tiled
from udctoolbox.restorers import base


class OneConvolution(base.Restorer):
    def __init__(self):
        super().__init__()
        self.layer, self.largest = torch.nn.Conv2d(3, 3, 5, padding=2), 0

    def forward(self, prepared):
        self.largest = max(self.largest, prepared[0, 0].numel())
        return self.layer(prepared)


@given(st.integers(1, 180), st.integers(1, 180))
def test_tiles_leave_no_seams_or_dark_borders(rows, columns):
    frame, sizes = torch.rand(1, 1, 4 * rows, 4 * columns), []

    def blur(tile):
        sizes.append(tile.shape[2:])
        return F.avg_pool2d(tile, (1, 41), 1, (0, 20)) + F.avg_pool2d(tile, (41, 1), 1, (20, 0))

    blended = tiled(blur, frame, 300 * 300, multiple=4)
    assert all(height % 4 == width % 4 == 0 and height * width <= 340**2 for height, width in sizes)
    torch.testing.assert_close(blended, blur(frame))


def test_a_large_frame_is_tiled_by_itself(monkeypatch):
    monkeypatch.setattr(base, "CPU_TILE_BYTES", 1)
    model, frame = OneConvolution(), torch.rand(3, 700, 901)
    restored = udctoolbox.restore(model, frame, device="cpu")
    assert model.largest < 600**2
    torch.testing.assert_close(restored, model(frame[None])[0].clamp(0, 1))


def test_a_very_large_frame_gets_smaller_tiles(monkeypatch):
    monkeypatch.setattr(base, "CPU_TILE_BYTES", 1)
    model, frame = OneConvolution(), torch.rand(3, 2001, 2050)
    restored = udctoolbox.restore(model, frame, precision="fp32", device="cpu")
    assert model.largest < 400**2
    torch.testing.assert_close(restored, model(frame[None])[0].clamp(0, 1))


def test_self_ensemble_commutes_with_flips_and_turns(model_file):
    frame = torch.rand(3, 16, 24)
    straight, turned = (udctoolbox.restore(model_file, f, self_ensemble=True) for f in (frame, frame.transpose(1, 2)))
    torch.testing.assert_close(straight, turned.transpose(1, 2))
    assert not torch.allclose(straight, udctoolbox.restore(model_file, frame), atol=1e-3)


def test_precision_is_recorded_and_falls_back_when_it_overflows(monkeypatch):
    monkeypatch.setattr("udctoolbox.inference.runtime.computes_in_bf16", lambda device: True)
    model, frame = OneConvolution(), torch.rand(1, 3, 1024, 1024)
    for safe, expected in (((), "fp32"), (("bf16",), "bf16")):
        model.safe_precisions = safe
        (runtime := Runtime())(model, frame)
        assert runtime.used == {expected}
    model.layer.register_forward_hook(lambda layer, inputs, output: output / (output.dtype == torch.float32))
    (runtime := Runtime())(model, frame)
    assert runtime.used == {"fp32"}
    with pytest.raises(InputError, match="Unknown precision"):
        Runtime("bfp16")


def test_macs_of_one_convolution_by_hand():
    assert count_macs(OneConvolution()) == 3 * 3 * 5 * 5 * 256 * 256


def test_macs_include_attention_and_a_network_that_runs_on_whole_frames():
    class Early(OneConvolution):
        frame_size = (64, 96)

        def prepare(self, frame):
            return self.layer(F.conv2d(frame, torch.ones(3, 3, 1, 1)))  # a camera's own convolutions are left out

        def forward(self, prepared):
            return F.scaled_dot_product_attention(prepared, prepared, prepared)

    assert count_macs(Early()) == 3 * 3 * 5 * 5 * 256**2 + 3 * 2 * 256**3


def test_latency_never_includes_the_first_run(monkeypatch):
    seconds = iter([60.0, 4.0])
    monkeypatch.setattr(cost, "_timed", lambda runtime, *arguments: (runtime(*arguments), next(seconds))[1])
    assert udctoolbox.measure(OneConvolution(), (8, 8)).latency_ms == 4000


def test_bench(udctool, model_file):
    code, out, _ = udctool("bench", model_file, "--size", 32, 48)
    assert code == 0 and all(word in out for word in ("Parameters", "MACs for 256x256", "48x32", "MB"))
