"""Training a student restorer with a frozen teacher's help (Masud and Ali 2023, Section 3.1)."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from udctoolbox.distillation.base import OUTPUT
from udctoolbox.distillation.pairing import Pairing
from udctoolbox.evaluation.protocols import Scorer
from udctoolbox.inference.cost import MACS_SIZE, measure
from udctoolbox.inference.images import restore_frames
from udctoolbox.registry import RESTORERS
from udctoolbox.reports.page import Report
from udctoolbox.restorers.base import Restorer
from udctoolbox.training.task import TASKS, Batch, Losses, Sample
from udctoolbox.training.tasks.supervised import Supervised, check_restorer, deblocked


@TASKS.register_module()
class Distillation(Supervised):
    """Minimises ``losses`` against the clean crop, plus those of the ``adapters`` against the teacher.

    Adapters go by name, each ``dict(type=..., taps=[(STUDENT_LAYER, TEACHER_LAYER), ...], weight=1.0, ...)``.
    """

    pairing: Pairing

    def __init__(self, *, model: Any, teacher: Any, losses: dict[str, Any], adapters: dict[str, Any]) -> None:
        super().__init__(model=model, losses=losses)
        self.teacher: Restorer = RESTORERS.build(teacher)
        # One optimiser trains the student and the adapters, as `trained`. The task's other children are frozen, so
        # these two must not also be children of their own.
        student = vars(self)["model"] = self._modules.pop("model")
        assert isinstance(student, Restorer)
        pairing = vars(self)["pairing"] = Pairing(student, self.teacher, adapters)
        self.trained = nn.ModuleDict(dict(student=student, pairing=pairing))

    @property
    def overview_cell(self) -> int | None:
        return super().overview_cell or self.teacher.overview_cell

    def networks(self) -> dict[str, nn.Module]:
        return {"model": self.trained}

    def speed_up(self, *, compiled: bool) -> None:
        if all(layer == OUTPUT for _, layer, _ in self.pairing.links):  # faster forms may pass a tapped layer by
            super().speed_up(compiled=compiled)

    def prepare(self, frame: Tensor) -> Tensor:
        return self.pairing.prepare(self.model, self.teacher, deblocked(self.model, frame))

    def losses(self, batch: Batch) -> Losses:
        output, lessons = self.pairing(self.model, self.teacher, *batch.inputs())
        return self.criteria(batch.masked(output), batch.clean) | lessons

    def check(self, channels: int, crop_size: int) -> None:
        for restorer in (self.model, self.teacher):
            check_restorer(restorer, channels, crop_size)

    def describe(self, report: Report, samples: Sequence[Sample]) -> dict[str, Any]:
        models, device = {"teacher": self.teacher, "student": self.model}, self.model.device
        size = self.teacher.frame_size or self.model.frame_size or (MACS_SIZE, MACS_SIZE)
        facts = {role: {"type": type(m).__name__, **asdict(measure(m, size, device))} for role, m in models.items()}
        if samples:
            scorer = Scorer()
            outputs = {"teacher": map(self._teach, samples), "student": (sample.output for sample in samples)}
            for role, images in outputs.items():
                scores = (scorer(image, sample.target) for image, sample in zip(images, samples, strict=True))
                facts[role]["psnr"] = fmean(score["psnr"] for score in scores)

        report.heading("Teacher and student")
        report.text(
            f"PSNR is the mean over the {len(samples)} validation pair{'s' * (len(samples) != 1)} pictured above. "
            f"MACs are for {MACS_SIZE}x{MACS_SIZE} pixels. "
            f"Latency is for a {size[1]}x{size[0]} frame on {facts['student']['device']}, with any whole-frame work."
        )
        report.table(["", "Model", "PSNR (dB)", "Parameters", "GMACs", "Latency (ms)"], map(_row, facts.items()))
        return {"distillation": facts | {"pairs": len(samples)}}

    def _teach(self, sample: Sample) -> Tensor:
        """The teacher's result, rounded to 8 bits if the student's was."""
        output = restore_frames(self.teacher, sample.source[None].to(self.model.device))[0].cpu()
        levels = 255 * sample.output
        return (255 * output).round() / 255 if torch.allclose(levels, levels.round(), rtol=0, atol=1e-3) else output


def _row(entry: tuple[str, dict[str, Any]]) -> list[str]:
    role, facts = entry
    psnr = f"{facts['psnr']:.2f}" if "psnr" in facts else "-"
    cost = [f"{facts['parameters']:,}", f"{facts['macs'] / 1e9:.2f}", f"{facts['latency_ms']:.1f}"]
    return [role.capitalize(), facts["type"], psnr, *cost]
