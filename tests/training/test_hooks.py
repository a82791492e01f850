import json
import multiprocessing
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
import torch
from mmengine import MessageHub, MMLogger
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, DefaultScope
from mmengine.visualization import Visualizer

import udctoolbox
from udctoolbox import InputError
from udctoolbox.restorers.dwformer.model import DWFormer
from udctoolbox.training.checkpoints import load_checkpoint
from udctoolbox.training.hooks import REFUSED

WORKING = {"EMAHook", "EarlyStoppingHook", "EmptyCacheHook", "IterTimerHook", "ProfilerHook"}  # each has a test below


@pytest.fixture
def own_hook(monkeypatch):
    """Registers a hook with the given methods, and returns its entry for `custom_hooks`."""

    def register(**methods):
        monkeypatch.setitem(HOOKS.module_dict, "Own", type("Own", (Hook,), methods))
        return dict(type="Own")

    return register


def train(config, *hooks, resume=False, work_dir=None, **overrides):
    return udctoolbox.train(config | dict(custom_hooks=hooks), overrides=overrides, resume=resume, work_dir=work_dir)


def test_every_stock_hook_works_or_is_refused_by_name(tiny_config):
    stock = {name for name, kind in HOOKS.module_dict.items() if kind.__module__.startswith("mmengine.")}
    assert stock == WORKING | REFUSED.keys()
    for name, remedy in REFUSED.items():
        with pytest.raises(InputError) as refusal:
            train(tiny_config, dict(type=name))
        assert name in str(refusal.value) and remedy in str(refusal.value)
    assert not Path("work_dirs").exists()


@pytest.mark.parametrize(
    ("hook", "overrides", "message"),
    [
        (dict(type="EMAHook"), {"ema_decay": 0.9}, "ema_decay"),
        (dict(type="EMAHook", begin_epoch=2), {}, "begin_iter"),
        (dict(type="EMAHook", momentum=2.0), {}, "momentum"),
        (dict(type="EMAHook", momentun=0.1), {}, "Did you mean 'momentum'"),
        (dict(type="EMAHook", priority="SOON"), {}, "SOON"),
        (dict(type="EarlyStoppingHook", monitor="loss"), {}, "'psnr' or 'ssim'"),
        (dict(type="EarlyStoppingHook", monitor="psnr"), {}, "validations to at least 7"),
        (dict(type="EarlyStoppingHook", monitor="psnr"), {"validations": 9, "data.val": "none"}, "--val"),
        (dict(type="ProfilerHook"), {}, "json_trace_path"),
    ],
)
def test_a_hook_that_would_fail_or_do_nothing_is_refused(tiny_config, hook, overrides, message):
    with pytest.raises(InputError, match=message):
        train(tiny_config, hook, work_dir="run", **overrides)
    assert not Path("run").exists()


def test_ema_hooks_average_is_validated_saved_and_resumed(tiny_config, pairs, own_hook):
    weights = []
    record = own_hook(after_train_iter=lambda _, runner, **__: weights.append(runner.task.model.head.weight.clone()))
    ema = dict(type="EMAHook", momentum=0.25)
    whole = train(tiny_config, ema, record, steps=6)
    average = weights[0]
    for weight in weights[1:]:
        average = 0.75 * average + 0.25 * weight
    saved = udctoolbox.load(whole.model)
    torch.testing.assert_close(saved.head.weight, average)
    assert not torch.allclose(average, weights[-1])
    assert udctoolbox.evaluate(saved, pairs)["images"][4]["psnr"] == pytest.approx(
        whole.result["mean"]["psnr"], abs=1e-4
    )

    assert train(tiny_config, ema, steps=6, stop_after=4).result is None
    resumed = udctoolbox.load(train(tiny_config, ema, resume=True).model)
    torch.testing.assert_close(resumed.state_dict(), saved.state_dict(), rtol=0, atol=0)


def test_early_stopping_finishes_the_run_and_keeps_its_count_on_resuming(tiny_config):
    hook = dict(type="EarlyStoppingHook", monitor="psnr", min_delta=100, patience=2)
    assert train(tiny_config, hook, validations=10, stop_after=5).result is None
    for _ in range(2):  # the second time, there is nothing left to do
        run = train(tiny_config, hook, resume=True)
        assert run.result["training"]["steps"] == 6 and len(run.result["images"]) == 1
        assert run.model.exists() and run.report.exists()


def test_the_timer_the_profiler_and_the_cache_hook_have_their_effects(tiny_config, own_hook, monkeypatch):
    emptied, timed = [], {}
    monkeypatch.setattr("mmengine.hooks.empty_cache_hook.is_cuda_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(1))
    train(
        tiny_config,
        dict(type="IterTimerHook"),
        dict(type="EmptyCacheHook", after_iter=True, after_epoch=False),
        dict(type="ProfilerHook", by_epoch=False, json_trace_path="trace.json"),
        own_hook(after_run=lambda _, runner: timed.update(runner.message_hub.log_scalars)),
        steps=2,
        validations=1,
    )
    assert len(emptied) == 3 and [len(timed[key].data[0]) for key in ("train/time", "val/time")] == [2, 1]
    assert any("conv" in event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"])


def test_a_users_hook_gets_the_events_and_keeps_its_state(tiny_config, own_hook):
    events, seen = [], {}

    def listener(event):
        def listen(self, runner, checkpoint=None, **given):
            events.append(event)
            seen.update(given)
            if event == "before_save_checkpoint":
                checkpoint["mine"] = runner.iter
            elif checkpoint:
                seen["mine"] = checkpoint["mine"]

        return listen

    hook = own_hook(**{event: listener(event) for event in Hook.stages})
    train(tiny_config, hook, steps=2, stop_after=1)
    events.clear()
    run = train(tiny_config, hook, resume=True)
    assert events == [
        *("before_run", "after_load_checkpoint", "before_train", "before_train_epoch"),
        *("before_train_iter", "after_train_iter", "after_train_epoch", "before_save_checkpoint"),
        *("before_val", "before_val_epoch", "before_val_iter", "after_val_iter", "after_val_epoch", "after_val"),
        *("after_train", "after_run"),
    ]
    assert seen["mine"] == 1 and load_checkpoint(run.work_dir / "checkpoints")["mine"] == 2
    assert seen["metrics"] == run.result["mean"] and seen["outputs"][0].output.shape == (3, 32, 48)


def test_a_hook_cannot_make_a_checkpoint_unreadable(tiny_config, own_hook):
    hook = own_hook(before_save_checkpoint=lambda _, runner, checkpoint: checkpoint.update(mine=np.zeros(2)))
    with pytest.raises(InputError, match="A hook put numpy"):
        train(tiny_config, hook, steps=1)


def test_training_changes_nothing_in_the_host(tiny_config, model_file):
    def host():
        return (
            multiprocessing.get_start_method(allow_none=True),
            cv2.getNumThreads(),
            dict(os.environ),
            resource.getrlimit(resource.RLIMIT_NOFILE),
            signal.getsignal(signal.SIGINT),
            torch.get_rng_state().tolist(),
            [list(kind._instance_dict) for kind in (MMLogger, MessageHub, Visualizer, DefaultScope)],
            [file.path for file in psutil.Process().open_files() if str(Path.cwd()) in file.path],
            [(m.training, m.info.training_data[:], [p.tolist() for p in m.parameters()]) for m in (model, generator)],
        )

    model, generator = udctoolbox.load(model_file).train(), udctoolbox.load("sgm_toled").train()
    torch.optim.SGD(model.parameters())  # torch's first optimiser sets an environment variable of its own
    config = tiny_config | dict(model=model, simulate=dict(frame_size=(32, 32)), custom_hooks=[dict(type="EMAHook")])
    before = host()
    alone = udctoolbox.train(config, generator=generator, steps=2)
    with ThreadPoolExecutor(2) as threads:
        runs = list(threads.map(lambda _: udctoolbox.train(config, generator=generator, steps=2), range(2)))
    assert host() == before
    assert [run.result["mean"] for run in runs] == [alone.result["mean"]] * 2


def test_the_model_is_built_once(tiny_config, monkeypatch):
    built, init = [], DWFormer.__init__
    monkeypatch.setattr(DWFormer, "__init__", wraps(init)(lambda *a, **k: built.append(init(*a, **k))))
    udctoolbox.train(tiny_config, steps=2, overrides={"stop_after": 1})
    assert len(built) == 1
    udctoolbox.train(tiny_config, resume=True)
    assert len(built) == 2
