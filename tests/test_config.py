from pathlib import Path

import pytest

from udctoolbox import InputError
from udctoolbox.config import dump_config, load_config, merge, override, parse_overrides
from udctoolbox.registry import LOSSES


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_users_config_inherits_a_bundled_one_by_name(encoding, newline):
    text = '_base_ = "dwformer_toled"\nimport math\ndescription = "Größe"\noptimizer = dict(lr=math.sqrt(4))\n'
    Path("mine.py").write_text(text, encoding=encoding, newline=newline)
    config = load_config("mine.py")
    assert config["optimizer"] == {"type": "Adam", "lr": 2.0, "betas": [0.9, 0.999]}
    assert (config["description"], config["steps"], "math" in config) == ("Größe", 200_000, False)


def test_the_papers_recipes():
    dwformer, mpgnet = load_config("configs/dwformer_poled.py"), load_config("mpgnet_poled")
    assert (dwformer["batch_size"], dwformer["crop_size"], dwformer["optimizer"]["lr"]) == (64, 256, 1e-4)
    assert (mpgnet["steps"], mpgnet["batch_size"], mpgnet["task"]["discriminator_steps"]) == (60_000, 8, 3)
    assert dwformer["data"]["display"] == mpgnet["data"]["display"] == "poled"


def test_another_type_drops_the_old_arguments_and_keeps_its_place():
    base = {"stages": {"a": {"type": "A", "x": 1}, "b": {"type": "B", "y": 2}}}
    merged = merge(base, {"stages": {"a": {"type": "C"}, "b": {"z": 3}}})
    assert list(merged["stages"].items()) == [("a", {"type": "C"}), ("b", {"type": "B", "y": 2, "z": 3})]
    assert override(base, {"stages.a.load": "file"})["stages"]["a"] == {"load": "file"}


def test_set_keeps_spaces_and_commas_and_reads_literals():
    parsed = parse_overrides(["a.b=my photos, 2024/x", "lr=1e-3", "d=(1,2)", "m=dict(type='L1')", "f=false", "n=None"])
    assert parsed == {"a.b": "my photos, 2024/x", "lr": 1e-3, "d": (1, 2), "m": {"type": "L1"}, "f": False, "n": None}


def test_a_dumped_config_loads_the_same_in_the_same_order():
    config = load_config("mpgnet_toled_sgm_blur") | {"description": "it's long " * 30}
    Path("dumped.py").write_text(dump_config(config))
    assert repr(load_config("dumped.py")) == repr(config)


def test_custom_imports_resolve_beside_the_config(monkeypatch):
    monkeypatch.setattr(LOSSES, "_module_dict", {name: LOSSES.get(name) for name in LOSSES.names()})
    Path("project").mkdir()
    Path("project/my_local_loss.py").write_text(
        "from udctoolbox.registry import LOSSES\n@LOSSES.register_module()\nclass Local: ...\n"
    )
    Path("project/config.py").write_text('custom_imports = ["my_local_loss"]')
    load_config("project/config.py")
    assert "Local" in LOSSES.names()


def test_no_other_config_or_module_stands_in_for_the_users():
    with pytest.raises(InputError, match="no config file"):
        load_config("configs/mine/dwformer_toled.py")
    Path("json.py").touch()
    Path("mine.py").write_text('custom_imports = ["json"]')
    with pytest.raises(InputError, match="name of another module"):
        load_config("mine.py")


@pytest.mark.parametrize(
    ("text", "message"),
    [("steps = (", "SyntaxError"), ('_base_ = "bad"', "itself"), ('_base_ = "dwformer_tolde"', "dwformer_toled")],
)
def test_a_bad_config_says_why(text, message):
    Path("bad.py").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config("bad.py")
