"""The built-in adapters. The first two are those of Masud and Ali (2023), Section 3.1."""

import operator
from collections.abc import Mapping
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.distillation.base import OUTPUT, Adapter
from udctoolbox.errors import InputError
from udctoolbox.losses.base import WeightedLosses
from udctoolbox.registry import ADAPTERS

Mode = Literal["add", "multiply"]
_COMBINE = {"add": operator.add, "multiply": operator.mul}


@ADAPTERS.register_module()
class GlobalPooling(Adapter):
    """Adds the mean of the teacher's features, one scalar an image, to the student's, or multiplies them by it."""

    def __init__(self, *, student_width: int, teacher_width: int, mode: Mode = "add") -> None:
        super().__init__(student_width=student_width, teacher_width=teacher_width)
        self.mode = mode

    def inject(self, student: Tensor, teacher: Tensor) -> Tensor:
        mean = teacher.mean((1, 2, 3), keepdim=True, dtype=torch.float32)
        return _COMBINE[self.mode](student, mean.to(student.dtype))


@ADAPTERS.register_module()
class Conv1x1(Adapter):
    """Reduces the teacher's features to one map by a learned 1x1 convolution, and adds it or multiplies by it."""

    def __init__(self, *, student_width: int, teacher_width: int, mode: Mode = "add") -> None:
        super().__init__(student_width=student_width, teacher_width=teacher_width)
        self.mode, self.reduce = mode, nn.Conv2d(teacher_width, 1, 1)
        if mode == "multiply" and self.reduce.bias is not None:
            nn.init.ones_(self.reduce.bias)  # a product of maps near zero would pass no gradient

    def inject(self, student: Tensor, teacher: Tensor) -> Tensor:
        return _COMBINE[self.mode](student, self.reduce(teacher).to(student.dtype))


@ADAPTERS.register_module()
class OutputMatching(Adapter):
    """Charges the student for differing from the teacher's output, by any weighted losses (MSE by default)."""

    default_taps = ((OUTPUT, OUTPUT),)
    example = dict(student_width=3, teacher_width=3)

    def __init__(self, *, student_width: int, teacher_width: int, losses: Mapping[str, Any] | None = None) -> None:
        super().__init__(student_width=student_width, teacher_width=teacher_width)
        if student_width != teacher_width:
            raise InputError(
                f"OutputMatching needs layers of one width, not {student_width} and {teacher_width}. "
                "Use FeatureMatching."
            )
        self.criteria = WeightedLosses(dict(mse=dict(type="MSE")) if losses is None else losses)
        self.criteria.requires_grad_(False)

    def losses(self, student: Tensor, teacher: Tensor) -> dict[str, Tensor]:
        return self.criteria(student, teacher.float())


@ADAPTERS.register_module()
class FeatureMatching(Adapter):
    """Asks a learned 1x1 projection of the student's features to predict the teacher's.

    The teacher's are standardised over each image, so the loss starts near 1 whatever their scale.
    """

    def __init__(self, *, student_width: int, teacher_width: int) -> None:
        super().__init__(student_width=student_width, teacher_width=teacher_width)
        self.project = nn.Conv2d(student_width, teacher_width, 1)

    def losses(self, student: Tensor, teacher: Tensor) -> dict[str, Tensor]:
        teacher = teacher.float()
        variance, mean = torch.var_mean(teacher, (1, 2, 3), correction=0, keepdim=True)
        return {"mse": F.mse_loss(self.project(student).float(), (teacher - mean) * (variance + 1e-10).rsqrt())}
