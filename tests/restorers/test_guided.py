import pytest
import torch
from torch.testing import assert_close

import udctoolbox
from udctoolbox import InputError
from udctoolbox.camera.noise import FittedNoise
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.generators.cascade import Cascade
from udctoolbox.restorers.guided import Guided
from udctoolbox.restorers.wiener import Wiener


def hazy_camera(size=(70, 90), **options):
    """A lopsided core that varies over the frame, under more haze than it has light."""
    optics, noise = FittedOptics(frame_size=size, **dict(radius=8, degree=1, cell=2) | options), FittedNoise(levels=0)
    middle = optics.radius
    optics.core *= 0.2
    optics.core[0, :, middle, middle + 2], optics.core[1, :, middle + 1, middle] = 0.08, 0.02
    optics.core_unmix[2, 1] = -0.1
    optics.haze_profile.fill_(-1.5)
    optics.shading.normal_(0, 0.05)
    optics.black.fill_(0.01)
    noise.curve.fill_(1e-8)
    return Cascade(stages=dict(optics=optics, noise=noise), frame_size=size)


def psnr(image, reference):
    return float(-10 * (image - reference).square().mean().log10())


@pytest.mark.parametrize("options", [{}, dict(space="srgb"), dict(offset=(4, -2))])
def test_wiener_inverts_its_camera(options):
    camera, clean = hazy_camera(**options), dead_leaves(70, 90, 0)[None]
    degraded, inner = camera(clean), (..., slice(8, -8), slice(8, -8))
    assert psnr(degraded, clean) < 30
    assert psnr(Wiener(camera=camera).restore(degraded)[inner], clean[inner]) > 45


def test_guided_starts_as_the_inverse_even_under_autocast():
    camera, frames = hazy_camera(), torch.rand(2, 3, 70, 90)
    guided = Guided(camera=camera, widths=(8, 8), depths=(1, 1))
    with torch.autocast("cpu", torch.bfloat16):
        restored = guided.restore(frames)
    assert_close(restored[1:], Wiener(camera=camera, penalty=guided.penalties[0]).restore(frames[1:]))


def test_preparing_another_frame_size_is_refused():
    with pytest.raises(InputError, match="calibrated at 90x70"):
        Wiener(camera=hazy_camera()).prepare(torch.rand(1, 3, 90, 70))


def test_only_a_calibrated_camera_will_do():
    with pytest.raises(InputError, match="udctool calibrate"):
        Guided(camera=udctoolbox.load("sgm_toled"))


def test_a_full_size_model_fits_in_4_mb():
    camera = hazy_camera((1024, 2048), radius=32, degree=3, cell=4)
    assert udctoolbox.save(camera, "camera.safetensors").stat().st_size < 1_000_000
    assert udctoolbox.save(Guided(camera=camera), "guided.safetensors", half=True).stat().st_size < 4_000_000


class Whole(torch.nn.Module):
    def __init__(self, restorer):
        super().__init__()
        self.restorer = restorer

    def forward(self, frame):
        return self.restorer.restore(frame)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, dict(space="srgb", offset=(4, -2))])
def test_onnx_matches_torch(options, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = pytest.importorskip("onnxruntime")
    camera = hazy_camera(**options)
    model, frame = Guided(camera=camera, widths=(8, 8), depths=(1, 1)), camera(dead_leaves(70, 90, 0)[None])
    model.head.weight.data.normal_(0, 0.05)
    torch.onnx.export(Whole(model).eval(), (frame,), "guided.onnx", external_data=False, verbose=False)
    (output,) = onnxruntime.InferenceSession("guided.onnx").run(None, {"frame": frame.numpy()})
    assert_close(torch.from_numpy(output), model.restore(frame), rtol=0, atol=1e-4)
