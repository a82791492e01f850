import shutil
from pathlib import Path

import numpy as np
import pytest

import udctoolbox
from udctoolbox import InputError
from udctoolbox.config import dump_config
from udctoolbox.core.files import LEDGER
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import read_frame, write_frame
from udctoolbox.training.runner import Trainer
from udctoolbox.training.workdir import locked


def test_a_work_dir_is_locked_from_set_up_to_the_end(tiny_config, monkeypatch):
    refusals, step = [], Trainer.step

    def second_run(trainer):
        with pytest.raises(InputError, match="Another run is using") as refusal:
            udctoolbox.train(tiny_config, work_dir="run", resume=True)
        refusals.append(refusal)
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", second_run)
    udctoolbox.train(tiny_config, work_dir="run", steps=2, overrides={"stop_after": 1})
    assert udctoolbox.train(tiny_config, work_dir="run", resume=True).result and len(refusals) == 2
    with locked(Path("empty")), pytest.raises(InputError, match="Another run is using"):
        udctoolbox.train(tiny_config, work_dir="empty")


def test_a_run_that_cannot_start_leaves_the_users_empty_folder(tiny_config):
    Path("mine").mkdir()
    with pytest.raises(InputError, match="crop_size"):
        udctoolbox.train(tiny_config, work_dir="mine", overrides={"crop_size": 64})
    assert list(Path("mine").iterdir()) == []


def test_resuming_notices_any_changed_added_or_removed_image(tiny_config, make_pairs):
    (
        make_pairs("data/train", 3),
        make_pairs("data/val", 2, first=10),
        make_pairs("data/photos", 2, first=20, halves="ab"),
    )
    shutil.copytree("data", "original")
    config = tiny_config | dict(simulate=dict(frame_size=(32, 32), photos="data/photos/b"), stop_after=1, steps=2)
    udctoolbox.train(config, data="data/train", val="data/val", generator="sgm_toled")
    rng = np.random.default_rng(0)
    for what, folders in {"training": "train/?Q", "validation": "val/?Q", "photos": "photos/b"}.items():
        for change in ("pixel", "pixel", "mirror", "add", "remove"):
            halves = sorted(Path("data").glob(folders))
            victim = Path(rng.choice(sorted(Path(rng.choice(halves)).iterdir())))
            pixels = read_frame(victim).pixels.copy()
            if change in ("add", "remove"):
                for path in (half / victim.name for half in halves):
                    path.unlink() if change == "remove" else shutil.copy(path, path.with_stem("99"))
            else:
                pixels[tuple(rng.integers(pixels.shape))] ^= change == "pixel"
                write_frame(victim, Frame(pixels[:, ::-1] if change == "mirror" else pixels))
            with pytest.raises(InputError, match=f"The {what}.* are not those"):
                udctoolbox.train(config, resume=True)
            shutil.rmtree("data")
            shutil.copytree("original", "data")
    assert udctoolbox.train(config, resume=True).result


def test_resuming_notices_other_data_or_models_in_an_edited_config(tiny_config, make_pairs):
    config = tiny_config | dict(simulate=dict(generator=dict(load="sgm_toled"), frame_size=(32, 32)), stop_after=1)
    udctoolbox.train(config)
    with pytest.raises(InputError, match="training pairs are not those"):
        udctoolbox.train(config | dict(data=dict(train=make_pairs("other", 5, first=9))), resume=True)
    config["simulate"]["generator"]["load"] = "sgm_poled"
    with pytest.raises(InputError, match=r"another simulate\.generator"):
        udctoolbox.train(config, resume=True)


OUTPUTS = ["model.safetensors", "result.json", "report.html"]
OTHERS = ["config.py", "notes.txt", "cache/mine.npy", "logs/mine.log", "sources/mine.safetensors"]
OTHERS += ["checkpoints/step_1_best.pt", "checkpoints/step_best.pt"]


@pytest.mark.parametrize("seed", range(4))
def test_no_file_of_the_users_is_overwritten_or_deleted(tiny_config, seed):
    rng = np.random.default_rng(seed)
    udctoolbox.train(tiny_config, work_dir="run", steps=2, overrides={"stop_after": 1 + seed % 2})
    names = [*OUTPUTS[seed : seed + 1], *(name for name in OTHERS if seed == 3 or rng.random() < 0.5)]
    files = {Path("run", name): rng.bytes(20) for name in names}
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    options = dict(work_dir="run", resume=True, steps=5, overrides={"checkpoint_minutes": 0})
    if seed < 3:
        with pytest.raises(InputError, match=OUTPUTS[seed]):
            udctoolbox.train(tiny_config, **options)
        files[Path("run", OUTPUTS[seed]).rename("moved")] = files.pop(Path("run", OUTPUTS[seed]))
    assert udctoolbox.train(tiny_config, **options).result["training"]["steps"] == 5
    assert {path: path.read_bytes() for path in files} == files


def test_stop_after_in_a_config_is_no_interruption_and_stops_once(udctool, tiny_config):
    Path("tiny.py").write_text(dump_config(tiny_config | dict(steps=6, stop_after=1)))
    code, _, said = udctool("train", "tiny.py")
    assert code == 0 and "Saved at step 1." in said
    Path("tiny.py").write_text(dump_config(tiny_config | dict(steps=6, stop_after=3)))
    code, _, said = udctool("train", "tiny.py", "--resume")
    assert code == 0 and "Saved at step 3." in said
    assert udctool("train", "tiny.py", "--resume", "--set", "stop_after=3").code == 0
    assert Path("work_dirs/tiny/model.safetensors").exists()


def test_a_run_that_an_earlier_release_finished_can_be_extended(tiny_config):
    run = udctoolbox.train(tiny_config, steps=1)
    (run.work_dir / LEDGER).unlink()
    assert udctoolbox.train(tiny_config, steps=2, resume=True).result["training"]["steps"] == 2
