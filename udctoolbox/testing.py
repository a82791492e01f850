"""The contract of each kind of component, as checks that built-in components and plugins both pass.

In a plugin's tests::

    @pytest.mark.parametrize(("kind", "name"), registered("my-package"))
    def test_contract(kind, name):
        check(kind, name)
"""

import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.testing import assert_close

from udctoolbox.core import modelfile
from udctoolbox.core.component import Component, Model
from udctoolbox.core.seeding import seeded
from udctoolbox.diffusion.base import Denoiser
from udctoolbox.registry import REGISTRIES, plugins

_ODD_SIZES = ((1, 1), (7, 5), (37, 43))


def registered(package: str) -> list[tuple[str, str]]:
    """The kind and name of every component of a distribution."""
    return [(row.kind, row.name) for row in plugins() if row.package == package]


def check(kind: str, name: str, **arguments: Any) -> None:
    """Build a component from its class's ``example`` and ``arguments``, and hold it to its kind's contract."""
    registry = next(registry for registry in REGISTRIES if registry.name == kind)
    with seeded("contract"):
        component = registry.build({"type": name, **registry.get(name).example, **arguments})
        assert type(component).__doc__, "`udctool plugins` shows the first line of the docstring"
        _check_rebuilds(component)
        _CONTRACTS[kind](component)


def _images(*size: int, channels: int = 3, count: int = 2) -> Tensor:
    return 0.1 + 0.8 * torch.rand(count, channels, *size)


def _same_seed(function: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
    with seeded("call"), torch.no_grad():
        return function(image)


def _check_rebuilds(component: Component) -> None:
    twin = component.registry.build(json.loads(json.dumps(component.config())))
    twin.load_state_dict(component.state_dict())


def _check_image_function(function: Callable[[Tensor], Tensor], image: Tensor) -> None:
    original = image.clone()
    output = _same_seed(function, image)
    assert output.shape == image.shape, f"{tuple(image.shape)} became {tuple(output.shape)}"
    assert output.isfinite().all(), "the output is not finite"
    assert torch.equal(image, original), "the input was changed in place"
    assert torch.equal(output, _same_seed(function, image)), "the same seed gave another output"


def _check_file(model: Model, apply: Callable[[Any], Callable[[Tensor], Tensor]], image: Tensor) -> None:
    with TemporaryDirectory() as folder:
        loaded = modelfile.read(modelfile.save(model, Path(folder) / "model.safetensors"))
    assert_close(_same_seed(apply(loaded), image), _same_seed(apply(model.eval()), image))


def _check_restorer(restorer: Any) -> None:
    """Any size, or just its ``frame_size``; gradients reach its weights; it survives a model file."""
    for size in [restorer.frame_size] if restorer.frame_size else _ODD_SIZES:
        frame = _images(*size, channels=restorer.channels)
        _check_image_function(restorer.eval().restore, frame)
    if weights := [parameter for parameter in restorer.parameters() if parameter.requires_grad]:
        (restorer.train().restore(frame) - 0.5).square().mean().backward()
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        assert all(gradient.isfinite().all() for gradient in gradients), "a gradient is not finite"
        assert any(gradient.any() for gradient in gradients), "no gradient reaches the weights"
    _check_file(restorer, lambda model: model.restore, frame)


def _check_generator(generator: Any) -> None:
    """It keeps the shape, follows the seed and survives a model file."""
    frame = _images(*(generator.frame_size or _ODD_SIZES[-1]))
    _check_image_function(generator.eval(), frame)
    _check_file(generator, lambda model: model, frame)


def _check_degradation(stage: Any) -> None:
    """It keeps any shape, follows the seed and lets gradients through."""
    frame_size = getattr(stage, "frame_size", None)
    for size in [frame_size] if frame_size else _ODD_SIZES:
        _check_image_function(stage.eval(), image := _images(*size))
    (gradient,) = torch.autograd.grad(stage(image.requires_grad_()).sum(), image)
    assert gradient.isfinite().all() and gradient.any(), "no gradient reaches the input"


def _near_and_far() -> tuple[Tensor, Tensor, Tensor]:
    target = _images(32, 40)
    target[..., 14:18, 14:18] = 1.0  # a saturated source, for scores that look around one
    noise = torch.randn_like(target)
    return target, target + 0.01 * noise, target + 0.1 * noise


def _check_loss(loss: Any) -> None:
    """A scalar that grows with the error and has finite gradients, even at the target."""
    target, near, far = _near_and_far()
    assert loss(near, target).ndim == 0, "a loss is a scalar"
    assert loss(near, target) < loss(far, target), "a larger error must cost more"
    for output in (target.clone(), far):
        (gradient,) = torch.autograd.grad(loss(output.requires_grad_(), target), output)
        assert gradient.isfinite().all(), "the gradient is not finite"


def _check_metric(metric: Any) -> None:
    """One score an image, whatever else is in the batch, that ranks a small error above a large one."""
    target, near, far = _near_and_far()
    scores = metric.eval()(near, target)
    assert scores.shape == (len(target),), "a metric gives one score an image"
    assert_close(scores[:1], metric(near[:1], target[:1]), rtol=1e-3, atol=1e-5, equal_nan=True)
    if not metric.needs_reference:  # it knows no error, and these images are all noise
        assert_close(scores, metric(near, far), equal_nan=True, msg="it says that it needs no reference")
        return
    assert ((scores > metric(far, target)) == metric.higher_is_better).all(), "`higher_is_better` is wrong"


def _check_adapter(adapter: Any) -> None:
    """It changes the student's features or charges a loss; either way gradients reach them, and no input changes."""
    widths = (adapter.arguments[f"{role}_width"] for role in ("student", "teacher"))
    student, teacher = (_images(32, 40, channels=width) for width in widths)
    originals = student.clone(), teacher.clone()
    features, losses = adapter.inject(student.requires_grad_(), teacher), adapter.losses(student, teacher)
    assert features.shape == student.shape, "`inject` must keep the shape of the student's features"
    assert all(loss.ndim == 0 for loss in losses.values()), "a loss is a scalar"
    assert losses or not torch.equal(features, student), "the adapter does nothing"
    assert all(map(torch.equal, (student, teacher), originals)), "an input was changed in place"
    for result in (features.sum(), *losses.values()):
        (gradient,) = torch.autograd.grad(result, student, retain_graph=True)
        assert gradient.isfinite().all() and gradient.any(), "no gradient reaches the student"
    assert_close(adapter.inject(student[:1], teacher[:1]), features[:1], msg="an image depends on its batch")


class GaussianDenoiser(Denoiser):
    """The exact denoiser for images whose pixels are independent Gaussians, so that a sampler's answer is known."""

    def __init__(self, mean: float, deviation: float) -> None:
        super().__init__((1 - torch.linspace(1e-4, 0.02, 1000)).cumprod(0))
        self.mean, self.variance = 2 * mean - 1, (2 * deviation) ** 2

    def forward(self, sample: Tensor, timestep: Tensor) -> Tensor:
        alpha = self.alphas_cumprod[timestep].view(-1, 1, 1, 1)
        return self.mean + (sample / alpha.sqrt() - self.mean) * self.variance / (self.variance + 1 / alpha - 1)


def _check_sampler(sampler: Any) -> None:
    """It keeps the shape, follows the seed, takes a timestep for each image, and removes noise from a known prior."""
    denoiser, timestep = GaussianDenoiser(0.5, 0.01), torch.tensor([20, 60])

    def sample(degraded: Tensor) -> Tensor:
        return sampler.eval()(denoiser, degraded, timestep)

    for size in [sampler.frame_size] if sampler.frame_size else _ODD_SIZES:
        clean = 0.5 + 0.01 * torch.randn(2, 3, *size)
        noisy = clean + denoiser.deviations()[timestep].view(-1, 1, 1, 1) * torch.randn_like(clean)
        _check_image_function(sample, noisy)
    before, after = ((image - clean).square().mean((1, 2, 3)) for image in (noisy, _same_seed(sample, noisy)))
    assert (after < before).all(), "the result is further from the clean image than the input"


_CONTRACTS: dict[str, Callable[[Any], None]] = {
    "restorer": _check_restorer,
    "generator": _check_generator,
    "degradation": _check_degradation,
    "adapter": _check_adapter,
    "sampler": _check_sampler,
    "loss": _check_loss,
    "metric": _check_metric,
}
