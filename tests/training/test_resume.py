import json
import shlex
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import udctoolbox
from udctoolbox import InputError
from udctoolbox.config import dump_config, load_config

EXTRAS = dict(
    ema_decay=0.9,
    clip_grad_norm=0.5,
    simulate=dict(generator=dict(load="sgm_toled"), frame_size=(32, 32), pool=3, refresh=4),
)


def same_weights(first, second):
    a, b = (load_file(Path(folder) / "model.safetensors") for folder in (first, second))
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def wait_for_checkpoint(process, folder):
    while not any(Path(folder).glob("checkpoints/step_*.pt")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


@pytest.mark.parametrize("stop", [10, 17])
def test_a_moved_run_resumes_bit_for_bit(tiny_config, stop):
    config = tiny_config | EXTRAS
    whole = udctoolbox.train(config, work_dir="whole")
    assert udctoolbox.train(config, work_dir="first", overrides={"stop_after": stop}).result is None
    Path("first").rename("moved")
    resumed = udctoolbox.train("moved/config.py", resume=True)
    assert same_weights("whole", "moved") and resumed.result["images"] == whole.result["images"]


def test_resume_takes_the_same_generator_and_no_other(tiny_config):
    options = dict(steps=2, overrides={"simulate.frame_size": (32, 32), "stop_after": 1})
    udctoolbox.train(tiny_config, generator="sgm_toled", **options)
    with pytest.raises(InputError, match=r"another simulate\.generator"):
        udctoolbox.train(tiny_config, generator="sgm_poled", resume=True)
    assert udctoolbox.train(tiny_config, generator="sgm_toled", resume=True).result


def test_the_seed_matters(tiny_config):
    runs = [udctoolbox.train(tiny_config, steps=1, seed=seed).work_dir for seed in (0, 1)]
    assert not same_weights(*runs)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_or_interrupted_run_resumes_bit_for_bit(tiny_config, spawn, udctool, number):
    Path("tiny.py").write_text(dump_config(tiny_config | dict(steps=40)))
    process = spawn("train", "tiny.py", "--work-dir", "my run", "--set", "checkpoint_minutes=0")
    wait_for_checkpoint(process, "my run")
    process.send_signal(number)
    said = process.communicate()[1]
    assert not Path("my run/model.safetensors").exists()
    command = ["train", "tiny.py", "--work-dir", "my run", "--resume"]
    if number == signal.SIGINT:
        assert process.returncode == 130
        command = shlex.split(said.partition("To continue: udctool ")[2])
    code, _, said = udctool(*command, "--set", "checkpoint_minutes=5")
    assert code == 0 and "Resuming at step" in said
    assert same_weights(udctoolbox.train("tiny.py").work_dir, "my run")


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tiny_config):
    udctoolbox.train(tiny_config, steps=6, work_dir="whole")
    udctoolbox.train(tiny_config, steps=6, work_dir="run", overrides={"stop_after": 4, "checkpoint_minutes": 0})
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == ["step_3.pt", "step_4.pt"]
    Path("run/checkpoints/step_4.pt").write_bytes(b"cut")
    udctoolbox.train(tiny_config, work_dir="run", resume=True)
    assert same_weights("whole", "run")


def test_resume_refuses_another_run_and_follows_moved_data(tiny_config, pairs, make_pairs):
    udctoolbox.train(tiny_config, data=shutil.copytree(pairs, "here"), steps=4, overrides={"stop_after": 2})
    with pytest.raises(InputError, match=r"optimizer\.lr=0\.002, not 0\.5"):
        udctoolbox.train(tiny_config, resume=True, overrides={"optimizer.lr": 0.5})
    with pytest.raises(InputError, match="not those"):
        udctoolbox.train(tiny_config, resume=True, data=make_pairs("other", first=50))
    assert "other" not in Path("work_dirs/run/run.json").read_text().replace(str(Path.cwd()), "")
    Path("here").rename("there")
    assert udctoolbox.train(tiny_config, resume=True, data="there").result["training"]["steps"] == 4


HOOK = """
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class SaveEachRank(Hook):
    priority = "LOWEST"

    def after_train(self, runner):
        torch.save(runner.task.state_dict(), f"rank{runner.rank}.pt")
"""


def test_two_ranks_agree_count_each_image_once_and_resume(tiny_config, make_pairs, spawn):
    Path("each_rank.py").write_text(HOOK)
    hooks = dict(custom_imports=["each_rank"], custom_hooks=[dict(type="SaveEachRank")])
    Path("tiny.py").write_text(dump_config(tiny_config | EXTRAS | hooks | dict(steps=8)))
    options = ("train", "tiny.py", "--val", make_pairs("val", 3, first=20), "--work-dir")
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1")
    torchrun += ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0")
    for process in (
        lambda: spawn(*options, "parts", "--nproc", 2, "--set", "stop_after=3"),
        lambda: spawn(*options, "parts", "--nproc", 2, "--resume"),
        lambda: spawn(*options, "whole", launcher=torchrun),
    ):
        said = (started := process()).communicate()[1]
        assert started.returncode == 0, said
    torch.testing.assert_close(torch.load("rank0.pt"), torch.load("rank1.pt"), rtol=0, atol=0)
    assert same_weights("parts", "whole")
    result, scored = json.loads(Path("whole/result.json").read_text()), udctoolbox.evaluate("whole", "val")
    assert [image["name"] for image in result["images"]] == ["20", "21", "22"]
    assert result["mean"] == pytest.approx(scored["mean"], abs=1e-4)


def test_compiled_kernels_resume_bit_for_bit(tiny_config):
    config = tiny_config | dict(model=dict(type="DWFormer", width=12, depths=(1,) * 5), compile=True, steps=6)
    config |= dict(batch_size=4, crop_size=32)
    udctoolbox.train(config, work_dir="whole")
    udctoolbox.train(config, work_dir="parts", overrides={"stop_after": 3})
    udctoolbox.train(config, work_dir="parts", resume=True)
    udctoolbox.train(config | dict(compile=False), work_dir="plain")
    assert same_weights("whole", "parts") and not same_weights("whole", "plain")


def test_a_run_keeps_its_refresh_when_a_release_retunes_its_config(tiny_config):
    udctoolbox.train(tiny_config | dict(simulate=dict(refresh=50)), steps=2, overrides={"stop_after": 1})
    retuned = tiny_config | dict(simulate=dict(refresh=100))
    with pytest.raises(InputError, match=r"simulate\.refresh=50, not 7"):
        udctoolbox.train(retuned, resume=True, overrides={"simulate.refresh": 7})
    run = udctoolbox.train(retuned, resume=True)
    assert run.result and load_config(run.work_dir / "config.py")["simulate"]["refresh"] == 50
