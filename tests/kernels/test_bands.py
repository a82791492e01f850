import pytest
import torch

from udctoolbox.blocks.depthwise import MirroredDepthwise
from udctoolbox.kernels import bands


@pytest.mark.parametrize("size", [(12, 12), (36, 20), (68, 44)])
@pytest.mark.parametrize("onednn", [True, False])
@torch.no_grad()
def test_bands_equal_the_whole_frame(lively_dwformer, monkeypatch, size, onednn):
    monkeypatch.setattr(bands, "BAND_VALUES", 1)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: onednn)
    frame = torch.rand(1, 3, *size).contiguous(memory_format=torch.channels_last)
    frame[:, :, size[0] // 2 :] *= 0.05  # bands that used their own statistics would disagree
    expected = lively_dwformer(frame)
    torch.testing.assert_close(bands.run(lively_dwformer, frame, torch.float32), expected)
    assert (bands.run(lively_dwformer, frame, torch.bfloat16) - expected).norm() < 0.03 * (expected - frame).norm()


@pytest.mark.parametrize("shape", [(1, 4, 3, 3), (3, 6, 7, 10)])
def test_the_quick_gradient_is_the_gradient(shape):
    layer, features = MirroredDepthwise(shape[1], 5), torch.randn(shape, requires_grad=True)
    upstream, gradients = torch.randn(shape), []
    for layer.quick_gradient in (False, True):
        gradients.append(torch.autograd.grad(layer(features), (features, *layer.parameters()), upstream))
    torch.testing.assert_close(*gradients)
