"""Two torchrun nodes on this machine's loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

import udctoolbox
from udctoolbox.config import dump_config
from udctoolbox.io.images import read_frame

PLUGIN = """
import os, time
from pathlib import Path
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from udctoolbox.metrics.base import Metric
from udctoolbox.registry import METRICS

def log(name, text):
    with open(name, "a") as file:
        print(os.environ["RANK"], text, file=file)

@METRICS.register_module()
class Logged(Metric):
    def forward(self, image, reference):
        log("scored.log", reference.sum().item())
        return image.mean((1, 2, 3))

@HOOKS.register_module()
class Steps(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        log("steps.log", batch_idx)
        while batch_idx == 5 and runner.rank == 1 and not Path("lost").exists():
            Path("waiting").write_text(os.environ["NODE"])
            time.sleep(0.1)
"""
JOB = """
import json, os, udctoolbox

with udctoolbox.sharing():
    names = udctoolbox.synthesize("sgm_toled", output="pairs", count=5, size=(32, 48))
    open("pairs/broken.png", "w").close()
    done = udctoolbox.restore_files(lambda x: x * 0 + int(os.environ["RANK"]), ["pairs/LQ", "pairs/broken.png"], "out")
    result = udctoolbox.evaluate("out", "pairs")
try:
    with udctoolbox.sharing():
        udctoolbox.evaluate(lambda x: x[:, :1] if os.environ["RANK"] == "1" else x, "pairs")
except udctoolbox.InputError as error:
    json.dump([names, len(done.written), len(done.failed), result, str(error)], open(os.environ["RANK"], "w"))
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill(node):
    for process in (node, *psutil.Process(node.pid).children(recursive=True)):
        process.kill()


@pytest.fixture
def node(spawn):
    """Starts a node of a job of two. Node 0 hosts the rendezvous."""
    started = []

    def start(number, port, *arguments):
        launcher = ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", "--max-restarts=3"]
        launcher += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=job"]
        launcher += ["--local-addr=127.0.0.1", f"--rdzv-conf=is_host={int(number == 0)},keep_alive_interval=2"]
        variables = {"NODE": str(number), "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "GLOO_SOCKET_IFNAME": "lo"}
        started.append(spawn(*arguments, launcher=launcher, env=os.environ | variables))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            kill(process)


def finish(*nodes):
    outputs = [process.communicate(timeout=600) for process in nodes]
    assert [process.returncode for process in nodes] == [0] * len(nodes), outputs
    return "".join(out for out, _ in outputs)


def lines(name):
    return [line.split() for line in Path(name).read_text().splitlines()]


def test_processes_share_the_files_and_all_get_the_result_or_the_error():
    Path("job.py").write_text(JOB)
    variables = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    finish(
        *(
            subprocess.Popen(
                [sys.executable, "job.py"], env=variables | {"RANK": rank}, text=True, stdout=subprocess.PIPE
            )
            for rank in "01"
        )
    )
    names, written, failed, result, error = outcome = json.loads(Path("0").read_text())
    assert outcome == json.loads(Path("1").read_text()) and (written, failed) == (5, 1) and "same shape" in error
    assert result == udctoolbox.evaluate("out", "pairs")
    assert [read_frame(f"out/{name}.png").pixels.max() for name in names] == [0, 255, 0, 255, 0]
    udctoolbox.synthesize("sgm_toled", output="alone", count=5, size=(32, 48))
    assert udctoolbox.evaluate("out", "alone")["images"] == result["images"]


@pytest.mark.slow
def test_two_nodes_survive_the_loss_of_one_and_score_each_image_once(node, tiny_config, pairs):
    Path("logs.py").write_text(PLUGIN)
    config = tiny_config | dict(model=dict(type="PhoneUNet", widths=(4, 4)), schedule={}, steps=8, precision="fp32")
    Path("tiny.py").write_text(dump_config(config | dict(checkpoint_minutes=0, custom_hooks=[dict(type="Steps")])))
    job = (free_port(), "train", "tiny.py", "--work-dir", "run", "--plugin", "logs.py")
    first, second = node(0, *job), node(1, *job)
    while not Path("waiting").exists():
        assert first.poll() is None, first.communicate()
        time.sleep(0.1)
    kill(second)
    Path("lost").touch()
    finish(first, node(1, *job))
    steps = [int(step) for rank, step in lines("steps.log") if rank == "0"]
    assert steps == sorted(steps) and set(steps) == set(range(8)) and len(steps) <= 9
    unbroken = udctoolbox.train(config, work_dir="unbroken")
    torch.testing.assert_close(load_file("run/model.safetensors"), load_file(unbroken.model), rtol=0, atol=1e-5)

    job = (free_port(), "evaluate", "run", "--data", pairs, "--plugin", "logs.py", "--metric", "Logged")
    assert finish(*(node(number, *job, "--json", "all.json") for number in range(2))).count("Mean of 5") == 1
    scored = lines("scored.log")  # an image's output and its input are scored
    assert len(scored) == 10 and len({*map(tuple, scored)}) == 5 and {rank for rank, _ in scored} == {"0", "1"}
    together, alone = json.loads(Path("all.json").read_text()), udctoolbox.evaluate("run", pairs)
    assert [image["psnr"] for image in together["images"]] == [image["psnr"] for image in alone["images"]]
