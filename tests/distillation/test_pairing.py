import pytest
import torch
from torch.testing import assert_close

from udctoolbox import InputError
from udctoolbox.distillation.pairing import Pairing
from udctoolbox.registry import ADAPTERS, RESTORERS
from udctoolbox.restorers.students import PhoneUNet

TAPS = [("unet.encoder.0", "encoders.0"), ("unet.decoder.1.0", "bottleneck")]  # a ReLU overwrites the second


def example(name):
    return RESTORERS.build(dict(type=name, **RESTORERS.get(name).example))


class Whitening(PhoneUNet):
    """Its `prepare` needs the whole frame, and adds channels."""

    def prepare(self, frame):
        return torch.cat([frame / frame.mean(), frame], 1)

    def forward(self, prepared):
        assert prepared.shape[1] == 6
        return super().forward(prepared[:, :3] / 2)


@pytest.mark.parametrize(("mode", "expected"), [("add", [3.0, 5.0]), ("multiply", [2.0, 6.0])])
def test_pooling_injects_one_scalar_an_image(mode, expected):
    adapter = ADAPTERS.build(dict(type="GlobalPooling", mode=mode, student_width=1, teacher_width=2))
    teacher = torch.tensor([[0.0, 2.0], [2.0, 4.0]]).view(2, 2, 1, 1)
    assert adapter.inject(torch.full((2, 1, 1, 1), 2.0), teacher).flatten().tolist() == expected


@pytest.mark.parametrize("kind", ["GlobalPooling", "Conv1x1", "FeatureMatching"])
@pytest.mark.parametrize("bf16", [False, True])
def test_adapters_act_in_training_and_leave_no_trace(kind, bf16):
    student, teacher, crops = example("PhoneUNet"), example("Restormer"), torch.rand(2, 3, 16, 16)
    pairing = Pairing(student, teacher, dict(it=dict(type=kind, taps=TAPS)))
    with torch.autocast("cpu", enabled=bf16):
        alone = student(crops)
        output, losses = pairing(student, teacher, crops)
        assert torch.equal(student(crops), alone)
    assert bool(losses) == torch.equal(output, alone) == (kind == "FeatureMatching")
    sum(losses.values(), output.square().mean()).backward()
    assert all(parameter.grad.any() for parameter in pairing.parameters())
    assert all(parameter.grad is None for parameter in teacher.parameters())


@pytest.mark.parametrize("kinds", [(PhoneUNet, Whitening), (Whitening, PhoneUNet), (Whitening, Whitening)])
def test_each_restorer_gets_crops_of_its_own_preparation(kinds):
    student, teacher = (kind(widths=(4, 4)) for kind in kinds)
    pairing = Pairing(student, teacher, dict(output=dict(type="OutputMatching", weight=3.0)))
    frame = torch.rand(1, 3, 32, 32) * torch.linspace(0, 1, 32)
    prepared = pairing.prepare(student, teacher, frame)
    assert prepared.shape[1] == (6 if kinds[0] is kinds[1] else 9)
    output, losses = pairing(student, teacher, prepared[..., :8, :8])
    own, taught = (model(model.prepare(frame)[..., :8, :8]) for model in (student, teacher))
    assert_close(output, own)
    assert_close(losses["output.mse"], 3 * (own - taught.clamp(0, 1)).square().mean())


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        (dict(type="GlobalPooling"), "needs taps"),
        (dict(type="GlobalPooling", taps=["unet"]), "'taps' of the adapter"),
        (dict(type="GlobalPooling", taps=TAPS, mode="divide"), "'add', 'multiply'"),
        (dict(type="Conv1x1", taps=[("unet.encoder", "stem")]), "student.*Choices: unet.encoder.0, unet.encoder.1"),
        (dict(type="OutputMatching", taps=TAPS), "Use FeatureMatching"),
        ("OutputMatching", "Adapters go by name"),
    ],
)
def test_bad_adapters_are_refused(adapter, message):
    with pytest.raises(InputError, match=message):
        Pairing(example("PhoneUNet"), example("Restormer"), dict(it=adapter))
