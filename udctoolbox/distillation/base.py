"""The interface of a distillation adapter."""

from typing import ClassVar

from torch import Tensor

from udctoolbox.core.component import Component
from udctoolbox.registry import ADAPTERS

OUTPUT = "output"
"""The tap at a restorer's result."""


class Adapter(Component):
    """Joins one layer of the student to one of the teacher, in training only.

    It may change the student's features, charge a loss, or both. Both feature maps are (N, C, H, W) with the same N, H
    and W, and must not be changed in place. Its parameters are trained with the student's and are not saved with it.
    """

    registry = ADAPTERS
    example = dict(student_width=4, teacher_width=6)
    default_taps: ClassVar[tuple[tuple[str, str], ...]] = ()
    """The student's and the teacher's layers where a config names none."""

    def __init__(self, *, student_width: int, teacher_width: int) -> None:
        """The task passes the two layers' channel counts."""
        super().__init__()

    def inject(self, student: Tensor, teacher: Tensor) -> Tensor:
        """What the student's next layer gets in place of ``student``."""
        return student

    def losses(self, student: Tensor, teacher: Tensor) -> dict[str, Tensor]:
        """Scalars to minimise, by name, each a mean over the batch."""
        return {}
