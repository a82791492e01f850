"""A finished run's ``result.json`` and ``report.html``."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any, cast

from udctoolbox.config import dump_config
from udctoolbox.core.files import atomic_path
from udctoolbox.evaluation.leaderboard.lineup import SEED_FOLDER
from udctoolbox.evaluation.protocols import protocol_for
from udctoolbox.evaluation.results import Result, make_result, mask_note, score_table, stated_score, write_result
from udctoolbox.reports.page import SIMULATED, Report, Tone, Verdict, command_line, counted
from udctoolbox.reports.pictures import Picture, Scene, Version
from udctoolbox.reports.plots import Axes, log_ticks, new_plot, whole_ticks
from udctoolbox.training.runner import State, Trainer
from udctoolbox.training.setup import Setup
from udctoolbox.training.workdir import is_part_of_adapt

_OPEN_ROWS = 10
_LEAST_GAIN_DB = 0.1
_RANGE_DB = 8  # how far below the other scores the plot follows an untrained network's


def write_outcome(trainer: Trainer, setup: Setup) -> Result:
    """Write both files, and return the result."""
    settings, state, task, model = trainer.settings, trainer.state, trainer.task, trainer.result_model
    validation, record, folder = trainer.val_loop, setup.record, trainer.folder
    path = folder.demo_data.name if record.demo else settings.data.val or settings.data.train
    simulated = record.demo or setup.splits.simulated or setup.splits.kinds[1] == "simulated"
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
    if settings.fine_tunes and state.start:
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

    report = Report(f"Training of {type(model).__name__}: {result['entry']}", _verdict(result, setup))
    if validation.images:
        report.heading("Validation images")
        report.viewer(_scenes(trainer, result), len(validation.images))
        report.table(*score_table(result), fold="The scores of all images" * (len(validation.images) > _OPEN_ROWS))
    report.heading("Curves")
    _plot_losses(report, state)
    if state.validations:
        _plot_psnr(report, state, result["input"]["psnr"], task.baseline)
    result |= cast(Result, task.describe(report, list(validation.samples.values())))  # a task may add keys of its own
    _describe_run(report, setup, facts)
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
    texts = [SIMULATED] if result["dataset"]["simulated"] and result["images"] else []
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


def _verdict(result: Result, setup: Setup) -> Verdict:
    baseline, run = setup.task.baseline, setup.folder.path
    tone: Tone = "good"
    if not result["images"]:
        tone, headline = "neutral", "The run finished, but it had no validation pairs, so the model has no score."
    elif (gain := result["mean"]["psnr"] - result["input"]["psnr"]) < _LEAST_GAIN_DB:
        tone, headline = "bad", f"The model {'hardly improves' if gain > 0 else 'does not improve'} on {baseline}."
    elif result["training"].get("worse_than_start"):
        tone, headline = "bad", "The model is worse than the one that the run started from."
    else:
        tone = "doubtful" if result["seen_in_training"] else "good"
        headline = f"The model improves on {baseline} by {gain:.2f} dB."

    if is_part_of_adapt(run):
        step = "This run is one step of adapt. Read that command's own page, which lies beside its model.", ""
    elif setup.record.demo:
        text = "A demo only shows that training works. Replace --demo with --data, or adapt a model to your camera:"
        step = text, command_line("adapt", "YOUR_PAIRS", "-o", "mine.safetensors")
    elif tone == "bad":
        text = "Train for longer if the loss is still falling, or else lower optimizer.lr. First, check the pairs:"
        step = text, command_line("check", setup.settings.data.train or "YOUR_PAIRS")
    elif result["kind"] == "generator":
        step = "Simulate pairs with it:", command_line("synthesize", run, "YOUR_PHOTOS", "-o", "simulated")
    elif tone != "good" or result["dataset"]["simulated"]:
        step = "Score it on real pairs that it has not seen:", command_line("evaluate", run, "--data", "YOUR_PAIRS")
    else:
        step = "Restore photos with it:", command_line("restore", run, "YOUR_PHOTOS", "-o", "restored", "--report")
    reasons = [summary(result, baseline)]
    if result["kind"] == "generator" and result["images"]:
        reasons.append("Realistic noise lowers a generator's PSNR, so compare the images and the noise curves too.")
    return Verdict(tone, headline, reasons, caveats(result, baseline), *step)


def _scenes(trainer: Trainer, result: Result) -> Iterator[Scene]:
    images = {image["name"]: image for image in result["images"]}
    for name, sample in trainer.val_loop.samples.items():
        before = images[name]["input"]["psnr"] if sample.source.equal(sample.baseline) else None
        pictures = (Picture.of(i, trainer.settings.data.space) for i in (sample.source, sample.output, sample.target))
        scores = (stated_score("psnr", score) for score in (before, images[name]["psnr"], None))
        source, output, target = map(Version, trainer.task.captions, pictures, scores)
        # A generator's output is judged beside the degraded image, and a restorer's beside its input.
        yield Scene(name, [target, output, source] if result["kind"] == "generator" else [source, output, target])


def _draw_curve(axes: Axes, rows: list[dict[str, float]], key: str, label: str) -> None:
    marker = "o" if len(rows) < 30 else None
    axes.plot([row["step"] for row in rows], [row[key] for row in rows], marker=marker, markersize=4, label=label)
    whole_ticks(axes.xaxis)


def _plot_losses(report: Report, state: State) -> None:
    positive = all(value > 0 for row in state.losses for value in row.values())
    axes = new_plot(xlabel="step", ylabel="loss", yscale="log" if positive else "linear")
    for name in state.losses[0]:
        if name != "step":
            _draw_curve(axes, state.losses, name, name)
    axes.set_xlim(left=0)
    if positive:
        log_ticks(axes.yaxis)
    report.plot(axes, "Training loss", "Each point is the mean over the steps since the point before it.")


def _plot_psnr(report: Report, state: State, level: float, baseline: str) -> None:
    axes, caption = new_plot(xlabel="step", ylabel="PSNR (dB)"), "The mean over the validation pairs."
    _draw_curve(axes, [{"step": 0} | state.start] * bool(state.start) + state.validations, "psnr", "the model")
    axes.axhline(level, color="grey", linestyle="--", label=baseline)
    if state.start:
        caption += f" At step 0 it was {state.start['psnr']:.2f} dB."
        lowest = min(level, *(row["psnr"] for row in state.validations))
        axes.set_ylim(bottom=max(axes.get_ylim()[0], lowest - _RANGE_DB))
    report.plot(axes, "Validation PSNR", caption)


def _describe_run(report: Report, setup: Setup, facts: dict[str, Any]) -> None:
    settings, record, splits = setup.settings, setup.record, setup.splits
    config = {key: value for key, value in record.config.items() if not key.startswith("demo")}
    # A config may name a public dataset, and where to get it, although the run was given other pairs.
    unused = ("source", "train", "val", "display") if record.demo else ("source",)
    config["data"] = {key: value for key, value in config.get("data", {}).items() if key not in unused}
    kind = "simulated" if record.demo else splits.kinds[0]
    data = [f"{counted(len(splits.train), f'{kind} pair')} in {settings.data.train}"] * bool(splits.train)
    data += [f"generated pairs ({settings.simulated_share:.0%} of each batch)"] * bool(settings.simulated_share)
    facts = {"training data": " and ".join(data)} | facts
    facts |= {"seconds": timedelta(seconds=round(facts["seconds"])), "parameters": f"{facts['parameters']:,}"}
    labels = {"seconds": "training time", "batchnorm_batch_size": "micro-batch size (BatchNorm's batch)"}
    report.heading("The run")
    for text in splits.notes:
        report.text(text)
    report.table(["Item", "Value"], [(labels.get(key, key.replace("_", " ")), value) for key, value in facts.items()])
    report.code("The config", dump_config(config))
