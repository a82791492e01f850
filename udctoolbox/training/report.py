"""A finished run's ``result.json`` and ``report.html``."""

from datetime import timedelta
from typing import Any, cast

from udctoolbox.config import dump_config
from udctoolbox.core.files import atomic_path
from udctoolbox.evaluation.leaderboard.lineup import SEED_FOLDER
from udctoolbox.evaluation.protocols import protocol_for
from udctoolbox.evaluation.results import Result, make_result, mask_note, score_table, write_result
from udctoolbox.reports.page import Report, new_figure
from udctoolbox.training.runner import State, Trainer
from udctoolbox.training.setup import Setup

SIMULATED = "The data is simulated: these scores say nothing about a real camera."


def write_outcome(trainer: Trainer, setup: Setup) -> Result:
    """Write both files, and return the result."""
    settings, state, task, model = trainer.settings, trainer.state, trainer.task, trainer.result_model
    validation, record, folder = trainer.val_loop, setup.record, trainer.folder
    path = folder.demo_data.name if record.demo else settings.data.val or settings.data.train
    simulated = record.demo or setup.splits.simulated
    dataset = {"path": path, "split": "val", "display": settings.data.display, "simulated": simulated}
    facts: dict[str, Any] = {
        "steps": state.step,
        "seconds": round(state.seconds, 1),
        "seed": settings.seed,
        "hardware": state.hardware,
        "precision": state.precision,
        "batch_size": settings.batch_size,
        "batchnorm_batch_size": state.micro_batch,
        "parameters": sum(parameter.numel() for parameter in task.model.parameters() if parameter.requires_grad),
    }
    comparison: dict[str, Any] = {"start": None} if settings.fine_tunes else {}
    if state.start:
        comparison = {"start": state.start, "worse_than_start": state.validations[-1]["psnr"] < state.start["psnr"]}
    home = folder.path.resolve()
    result = make_result(
        home.parent.name if SEED_FOLDER.fullmatch(home.name) else home.name,
        protocol_for(model.info.encoding),
        dataset,
        validation.images,
        model.info.training_data,
        kind=model.registry.name,
        training=facts | comparison,
    )

    report = Report(f"{type(model).__name__}: {result['entry']}")
    for text in caveats(result, task.baseline):
        report.text(text, warning=True)
    report.text(summary(result, task.baseline))
    for text in setup.splits.notes:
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
    facts |= {"seconds": timedelta(seconds=round(state.seconds))}
    labels = {"seconds": "training time", "batchnorm_batch_size": "micro-batch size (BatchNorm's batch)"}
    report.table(["", ""], [(labels.get(key, key.replace("_", " ")), value) for key, value in facts.items()])
    report.code(dump_config({key: value for key, value in record.config.items() if not key.startswith("demo")}))
    with atomic_path(folder.result, by="train") as partial:
        write_result(result, partial)
    with atomic_path(folder.report, by="train") as partial:
        report.write(partial)
    return result


def summary(result: Result, baseline: str) -> str:
    if not result["images"]:
        return f"Trained for {result['training']['steps']} steps, without validation."
    after, before = result["mean"]["psnr"], result["input"]["psnr"]
    count = len(result["images"])
    pairs = f"{count} {'simulated ' * result['dataset']['simulated']}validation pair{'s' * (count > 1)}"
    if start := result["training"].get("start"):
        change = f"{after - start['psnr']:+.2f} dB against the starting model ({start['psnr']:.2f} dB)"
        return f"PSNR on {pairs}: {after:.2f} dB, {change}. {baseline.capitalize()} scores {before:.2f} dB."
    return f"PSNR on {pairs}: {after:.2f} dB, {after - before:+.2f} dB over {baseline} ({before:.2f} dB)."


def caveats(result: Result, baseline: str) -> list[str]:
    """What a reader must know before trusting the scores."""
    texts = [SIMULATED] if result["dataset"]["simulated"] else []
    if masks := mask_note(result["images"]):
        texts.append(masks)
    if seen := result["seen_in_training"]:
        texts.append(
            f"A model that this run loaded had seen the validation pairs {', '.join(seen)}: scores are too high."
        )
    if result["images"] and result["mean"]["psnr"] < result["input"]["psnr"]:
        texts.append(f"The model scores worse than {baseline}.")
    if (training := result["training"]).get("worse_than_start"):
        texts.append(
            f"Training made the model worse: it fell from {training['start']['psnr']:.2f} to "
            f"{result['mean']['psnr']:.2f} dB. Keep the model that you started from, or try a lower optimizer.lr."
        )
    elif "start" in training and not result["images"]:
        texts.append("Without validation pairs, the run cannot tell whether it improved on the starting model.")
    return texts


def _curves(report: Report, state: State, result: Result, baseline: str) -> None:
    figure, axes = new_figure(2 if state.validations else 1)
    scores = [{"step": 0} | state.start] * bool(state.start) + state.validations
    for plot, rows, names in zip(axes, (state.losses, scores), (None, ["psnr"]), strict=False):
        for name in names or [key for key in rows[0] if key != "step"]:
            marker = "o" if len(rows) < 30 else None
            plot.plot([row["step"] for row in rows], [row[name] for row in rows], marker=marker, label=name)
        plot.set_xlabel("step")
        plot.grid(alpha=0.3)
    positive = all(value > 0 for row in state.losses for value in row.values())
    axes[0].set(title="Training loss", yscale="log" if positive else "linear")
    if state.validations:
        axes[1].axhline(result["input"]["psnr"], color="grey", linestyle="--", label=baseline)
        if state.start:
            axes[1].axhline(state.start["psnr"], color="black", linestyle=":", label="the starting model")
        axes[1].set(title="Validation PSNR (dB)")
    for plot in axes:
        plot.legend()
    report.figure(figure, "Loss and validation curves")
