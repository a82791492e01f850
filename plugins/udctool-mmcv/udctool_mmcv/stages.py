"""mmcv's transforms and photometric functions as degradation stages."""

import random
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from udctool_mmcv.library import reporting, require, type_of
from udctoolbox.degradations.base import Degradation
from udctoolbox.errors import InputError
from udctoolbox.registry import DEGRADATIONS

_WHITE = 255.0
_PHOTOMETRIC = ("Normalize", "RandomGrayscale", "Compose", "RandomApply", "RandomChoice")
_GEOMETRIC = (
    *("Resize", "RandomResize", "RandomChoiceResize", "Pad", "CenterCrop", "RandomFlip"),
    *("MultiScaleFlipAug", "TestTimeAug"),
)
_MISALIGNS = "moves or resizes the degraded image but not the clean one, which would misalign the pair."
_global_generators = threading.RLock()


@DEGRADATIONS.register_module()
class MMCVTransforms(Degradation):
    """A pipeline of mmcv's photometric transforms, or of your own from its registry, applied to each image in turn.

    Transforms see mmcv's convention, (H, W, C) in BGR order with 255 for white, but as float32, so nothing is rounded.
    Gradients pass straight through.
    """

    example = dict(transforms=[dict(type="RandomApply", transforms=[dict(type="RandomGrayscale", prob=0.5)])])

    def __init__(self, *, transforms: Sequence[Mapping[str, Any]]) -> None:
        super().__init__()
        library = require("mmcv.transforms")
        with reporting("MMCVTransforms"):
            self.pipeline = library.Compose(_built(transforms, library.TRANSFORMS.module_dict))

    def forward(self, image: Tensor) -> Tensor:
        # A geometric transform moves the segmentation map with the image, which gives it away.
        labels = (np.arange(image[0, 0].numel()) % 251).astype(np.uint8).reshape(image.shape[2:])

        def transform(pixels: np.ndarray) -> np.ndarray:
            with _seeded_from_torch(), reporting("MMCVTransforms"):
                results = self.pipeline(dict(img=pixels, img_shape=pixels.shape[:2], gt_seg_map=labels.copy()))
            if results is None:
                raise InputError("An mmcv transform dropped an image, but a stage must return every one.")
            output = np.atleast_3d(results["img"])
            if output.shape[:2] != pixels.shape[:2] or not np.array_equal(results.get("gt_seg_map", labels), labels):
                raise InputError(f"An mmcv transform {_MISALIGNS}")
            if output.dtype.kind != "f":
                raise InputError(f"An mmcv transform rounds images to {output.dtype}. It must keep them float32.")
            if output.shape != pixels.shape:
                raise InputError(f"An mmcv transform turns {pixels.shape[2]} channels into {output.shape[2]}.")
            return output

        return _through_numpy(transform, image)


@DEGRADATIONS.register_module()
class MMCVAdjust(Degradation):
    """One of mmcv's adjustments of a colour image, which clip at white as a camera's own processing does.

    A ``factor`` of 1 changes nothing. With a range, each image draws its own. Gradients pass straight through.
    """

    example = dict(adjustment="sharpness", factor=(0.5, 2.0))

    def __init__(
        self,
        *,
        adjustment: Literal["brightness", "color", "contrast", "sharpness"],
        factor: float | tuple[float, float],
    ) -> None:
        super().__init__()
        self.adjust = getattr(require("mmcv.image"), f"adjust_{adjustment}")
        self.low, self.high = factor if isinstance(factor, Sequence) else (factor, factor)

    def forward(self, image: Tensor) -> Tensor:
        if image.shape[1] != 3:
            raise InputError(f"MMCVAdjust needs RGB images, not {image.shape[1]} channels.")
        return _through_numpy(
            lambda pixels: self.adjust(pixels, self.low + (self.high - self.low) * torch.rand(()).item()), image
        )


def _through_numpy(function: Callable[[np.ndarray], np.ndarray], image: Tensor) -> Tensor:
    """Apply a function of one image in mmcv's convention to a batch in ours."""
    order = [2, 1, 0] if image.shape[1] == 3 else list(range(image.shape[1]))
    batch = (_WHITE * image.detach().float()[:, order]).permute(0, 2, 3, 1).contiguous().cpu().numpy()
    output = torch.from_numpy(np.stack([function(pixels) for pixels in batch])).permute(0, 3, 1, 2)[:, order] / _WHITE
    return output.to(image) + (image - image.detach())


@contextmanager
def _seeded_from_torch() -> Iterator[None]:
    """mmcv draws from numpy's and Python's global generators. Seed both from torch's, and restore them afterwards."""
    seed = int(torch.randint(2**32, ()))
    with _global_generators:
        numpy_state, python_state = np.random.get_state(), random.getstate()
        np.random.seed(seed)
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


def _built(value: Any, registry: Mapping[str, type]) -> Any:
    """A value with every transform's config in it built, innermost first, so that mmengine never looks a name up."""
    if isinstance(value, list | tuple):
        return type(value)(_built(item, registry) for item in value)
    if not isinstance(value, Mapping):
        return value
    arguments = {key: _built(item, registry) for key, item in value.items() if key != "type"}
    if "type" not in value:
        return arguments
    if value["type"] in _GEOMETRIC:
        raise InputError(f"mmcv's {value['type']} {_MISALIGNS}")
    users_own = [name for name, kind in registry.items() if not kind.__module__.startswith("mmcv.")]
    name = type_of(value, "mmcv transform", (*_PHOTOMETRIC, *users_own))
    if name == "RandomGrayscale":
        return _FloatGrayscale(registry[name](**arguments))
    if name == "Normalize" and arguments.setdefault("to_rgb", False):  # its default would swap red and blue
        raise InputError("Normalize must not have to_rgb=True: the stage itself converts between BGR and RGB.")
    return registry[name](**arguments)


class _FloatGrayscale:
    """mmcv's RandomGrayscale with all channels kept, and without its cast to uint8, which it makes on every image."""

    def __init__(self, settings: Any) -> None:
        if settings.color_format != "bgr":
            raise InputError("The color_format of RandomGrayscale must be 'bgr', which is what the stage hands it.")
        self.prob, self.weights = settings.prob, np.float32(settings.channel_weights) / sum(settings.channel_weights)

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        pixels = np.atleast_3d(results["img"])
        if random.random() < self.prob and pixels.shape[2] > 1:
            results["img"] = np.repeat((pixels @ self.weights)[..., None], pixels.shape[2], 2)
        return results
