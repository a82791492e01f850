"""A finished run's ``result.json`` and ``report.html``."""

from dataclasses import asdict
from datetime import timedelta
from typing import cast

from udctoolbox.config import dump_config
from udctoolbox.evaluation.protocols import protocol_for
from udctoolbox.evaluation.results import Result, make_result, score_table, write_result
from udctoolbox.reports.page import Report, new_figure
from udctoolbox.training.runner import State, Trainer
from udctoolbox.training.workdir import Record

SIMULATED = "The data is simulated: these scores say nothing about a real camera."


def write_outcome(trainer: Trainer, record: Record, notes: list[str]) -> Result:
    """Write both files, and return the result."""
    settings, state, task, model = trainer.settings, trainer.state, trainer.task, trainer.result_model
    validation = trainer.val_loop
    path = trainer.folder.demo_data.name if record.demo else settings.data.val or settings.data.train
    dataset = {"path": path, "split": "val", "display": settings.data.display, "simulated": record.demo}
    result = make_result(
        trainer.folder.path.resolve().name, protocol_for(model.info.encoding), dataset, validation.images
    )
    result["kind"] = model.registry.name
    result["seen_in_training"] = [i.name for i in validation.images if i.fingerprint in model.info.training_data]
    result["training"] = {
        "steps": state.step,
        "seconds": round(state.seconds, 1),
        "hardware": state.hardware,
        "precision": state.precision,
        "batch_size": settings.batch_size,
        "batchnorm_batch_size": state.micro_batch,
        "parameters": sum(parameter.numel() for parameter in task.model.parameters() if parameter.requires_grad),
    }

    report = Report(f"{type(model).__name__}: {result['entry']}")
    for text in caveats(result, task.baseline):
        report.text(text, warning=True)
    report.text(summary(result, task.baseline))
    for text in notes:
        report.text(text)
    report.heading("Curves")
    _curves(report, state, result, task.baseline)
    if validation.images:
        report.heading("Validation images")
        for name, sample in validation.samples.items():
            images = (sample.source, sample.output, sample.target)
            captions = (f"{name}: {caption}" for caption in task.captions)
            report.images(dict(zip(captions, images, strict=True)), settings.data.space)
        report.table(*score_table(result))
    result |= cast(Result, task.describe(report, list(validation.samples.values())))  # a task may add keys of its own
    report.heading("Run")
    facts = result["training"] | {"seconds": timedelta(seconds=round(state.seconds))}
    labels = {"seconds": "training time", "batchnorm_batch_size": "micro-batch size (BatchNorm's batch)"}
    report.table(["", ""], [(labels.get(key, key.replace("_", " ")), value) for key, value in facts.items()])
    report.code(dump_config({key: value for key, value in record.config.items() if not key.startswith("demo")}))
    write_result(result, trainer.folder.result)
    report.write(trainer.folder.report)
    return result


def summary(result: Result, baseline: str) -> str:
    if not result["images"]:
        return f"Trained for {result['training']['steps']} steps, without validation."
    after, before = result["mean"]["psnr"], result["input"]["psnr"]
    count = len(result["images"])
    pairs = f"{count} validation pair{'s' * (count > 1)}"
    return f"PSNR on {pairs}: {after:.2f} dB, {after - before:+.2f} dB over {baseline} ({before:.2f} dB)."


def caveats(result: Result, baseline: str) -> list[str]:
    """What a reader must know before trusting the scores."""
    texts = [SIMULATED] if result["dataset"]["simulated"] else []
    if seen := result["seen_in_training"]:
        texts.append(
            f"A model that this run loaded had seen the validation pairs {', '.join(seen)}: scores are too high."
        )
    if result["images"] and result["mean"]["psnr"] < result["input"]["psnr"]:
        texts.append(f"The model scores worse than {baseline}.")
    return texts


def _curves(report: Report, state: State, result: Result, baseline: str) -> None:
    figure, axes = new_figure(2 if state.validations else 1)
    history = asdict(state)
    for plot, rows, names in zip(axes, (history["losses"], history["validations"]), (None, ["psnr"]), strict=False):
        for name in names or [key for key in rows[0] if key != "step"]:
            marker = "o" if len(rows) < 30 else None
            plot.plot([row["step"] for row in rows], [row[name] for row in rows], marker=marker, label=name)
        plot.set_xlabel("step")
        plot.grid(alpha=0.3)
    positive = all(value > 0 for row in state.losses for value in row.values())
    axes[0].set(title="Training loss", yscale="log" if positive else "linear")
    if state.validations:
        axes[1].axhline(result["input"]["psnr"], color="grey", linestyle="--", label=baseline)
        axes[1].set(title="Validation PSNR (dB)")
    for plot in axes:
        plot.legend()
    report.figure(figure, "Loss and validation curves")
