from pathlib import Path

import pytest
import torch

import udctoolbox
from udctoolbox.camera.model import Camera
from udctoolbox.camera.noise import FittedNoise
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.deploy.tracing import Whole, trace_fixed
from udctoolbox.inference.exported import require_export_extra
from udctoolbox.layers.grids import inverse_window, window
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer

FORMATS = ("mlprogram", "neuralnetwork")


def mobile(size, **options):
    optics = FittedOptics(frame_size=size, radius=4, degree=1, **options)
    optics.core *= 0.6
    optics.haze_profile.fill_(-2.5)
    camera = Camera(stages=dict(optics=optics, noise=FittedNoise()))
    model = RESTORERS.build(dict(type="MobileGuided", camera=camera, widths=(8, 8), overview_widths=(8, 8)))
    for weight in (model.head.weight, model.overview_head.weight, model.knots):
        weight.data.normal_(0, 0.03)
    return model


def assert_one_partition(path):
    require_export_extra()
    import onnx
    from onnxruntime.tools.mobile_helpers import usability_checker as checker

    graph = onnx.shape_inference.infer_shapes(onnx.load(path))
    verdicts = [checker.check_nnapi_partitions(graph, True)]
    verdicts += [checker.check_coreml_partitions(graph, True, f"coreml_supported_{kind}_ops.md") for kind in FORMATS]
    assert [(v.num_partitions, v.unsupported_ops) for v in verdicts] == [(1, set())] * 3


def test_the_mobile_restorer_is_one_partition_and_runs_in_litert(pairs):
    model, frame = mobile((32, 48)), torch.rand(3, 32, 48)
    udctoolbox.export(model, "float.onnx")
    assert_one_partition("float.onnx")
    torch.testing.assert_close(*(udctoolbox.restore(m, frame) for m in ("float.onnx", model)), atol=1e-4, rtol=0)
    done = udctoolbox.export(model, "int8.tflite", int8=True, data=pairs)
    assert done.error < 1e-4 and 0 < abs(done.int8.float_psnr - done.int8.int8_psnr) < 0.3
    assert udctoolbox.evaluate("int8.tflite", pairs)["precision"] == "int8"


@pytest.mark.slow
def test_so_does_one_with_a_tone_curve_an_offset_and_an_odd_size():
    model = mobile((37, 50), tone=(2.2, 0.3), offset=(2, -3))
    assert udctoolbox.export(model, "model.tflite").error < 1e-4
    udctoolbox.export(model, "model.onnx")
    assert_one_partition("model.onnx")


def test_a_plain_student_runs_in_litert(udctool):
    model = RESTORERS.build(dict(type="PhoneUNet", widths=(4, 8)))
    model.unet.head.weight.data *= 30
    path, frame = udctoolbox.save(model, "phone.safetensors"), torch.rand(3, 30, 45)
    assert "--size" in udctool("export", path, "-o", "phone.tflite").err
    assert udctool("export", path, "-o", "phone.tflite", "--size", 30, 45).code == 0
    torch.testing.assert_close(*(udctoolbox.restore(m, frame) for m in ("phone.tflite", model)), atol=1e-4, rtol=0)
    Path("cut.tflite").write_bytes(Path("phone.tflite").read_bytes()[:900])
    with pytest.raises(udctoolbox.InputError, match="not a whole LiteRT model"):
        udctoolbox.restore("cut.tflite", frame)


class Branching(Restorer):
    def forward(self, prepared):
        return prepared.sin() if prepared.shape[2] > 200 else prepared.cos()


def test_a_branch_on_the_size_is_not_traced_away_and_litert_names_what_it_lacks():
    udctoolbox.export(Branching(), "model.onnx", size=(256, 40))
    frame = torch.rand(3, 256, 40)
    torch.testing.assert_close(udctoolbox.restore("model.onnx", frame), frame.sin())
    with pytest.raises(udctoolbox.InputError, match="uses Sin"):
        udctoolbox.export(Branching(), "model.tflite", size=(256, 40))
    with pytest.raises(udctoolbox.InputError, match="distill_phone_guided"):
        udctoolbox.export("wiener-toled", "model.tflite")
    assert not Path("model.tflite").exists()


def test_a_fixed_size_that_needs_padding_is_right_although_it_was_checked_smaller(model_file):
    udctoolbox.export(model_file, "model.onnx", size=(141, 203))
    frame = torch.rand(3, 141, 203)
    torch.testing.assert_close(*(udctoolbox.restore(m, frame) for m in ("model.onnx", model_file)), atol=1e-4, rtol=0)


class Spectral(Restorer):
    """Every operator that a trace of fixed size replaces, on sizes that are odd and even."""

    frame_size = (9, 14)

    def __init__(self):
        super().__init__()
        self.transfer = torch.fft.rfft2(torch.rand(3, 11, 16) / 88)

    def forward(self, prepared):
        return prepared

    def prepare(self, frame):
        spectrum = torch.fft.rfft2(window(frame, -1, -1, 10, 15), (11, 16)) * self.transfer
        rows = inverse_window(spectrum, 16, slice(1, 9), slice(2, 16)).unfold(3, 4, 5).flatten(3)
        return torch.nn.functional.pad(rows, (2, 0, 0, 1), "replicate") * frame[:, :1].expand(-1, 3, -1, -1)


def test_transforms_become_matrix_products():
    import onnx

    assert udctoolbox.export(Spectral(), "model.onnx").error < 1e-5
    assert {"MatMul", "DFT"} & {node.op_type for node in onnx.load("model.onnx").graph.node} == {"MatMul"}


class Peeking(Restorer):
    frame_size = (8, 8)

    def forward(self, prepared):
        return prepared / 2 if prepared.amax() > 5 else prepared


def test_a_branch_on_a_value_is_not_traced_away():
    assert trace_fixed(Whole(Peeking(), (8, 8)), torch.zeros(1, 3, 8, 8)) is None


@pytest.mark.slow
def test_a_network_behind_the_inverse_exports():
    network = dict(type="DWFormer", width=8, depths=(1, 1, 1, 1, 1))
    model = RESTORERS.build(dict(type="Inverted", camera=mobile((37, 50)).camera, network=network))
    assert udctoolbox.export(model, "model.onnx").error < 1e-4
