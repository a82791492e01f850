import os
from pathlib import Path

import pytest
import torch

import udctoolbox
from udctoolbox.inference.cost import count_parameters
from udctoolbox.registry import RESTORERS


def test_an_export_matches_at_other_sizes_and_is_an_entry(udctool, model_file, pairs):
    code, out, _ = udctool("export", model_file, "-o", "tiny.onnx")
    assert code == 0 and "multiples of 4" in out
    assert [path.name for path in Path().glob("[!.]*")] == ["tiny.onnx"] and b"dwformer.py" not in Path(
        "tiny.onnx"
    ).read_bytes()
    for image in (torch.rand(3, 5, 7), torch.rand(2, 3, 45, 130)):
        torch.testing.assert_close(
            *(udctoolbox.restore(m, image) for m in ("tiny.onnx", model_file)), atol=1e-4, rtol=0
        )
    exported, original = (udctoolbox.evaluate(entry, pairs) for entry in ("tiny.onnx", model_file))
    assert exported["mean"] == pytest.approx(original["mean"], abs=1e-3)
    assert udctoolbox.measure("tiny.onnx", (16, 16)).parameters == count_parameters(udctoolbox.load(model_file))


def test_int8_is_smaller_and_reports_its_loss(pairs):
    model = RESTORERS.build(dict(type="PhoneUNet"))
    done = udctoolbox.export(model, "int8.onnx", size=(32, 48), int8=True, data=pairs)
    assert Path("int8.onnx").stat().st_size < 2 * count_parameters(model)
    scored = udctoolbox.evaluate("int8.onnx", pairs)
    assert scored["precision"] == "int8" and abs(done.int8.float_psnr - done.int8.int8_psnr) < 0.3
    assert sum(image["psnr"] for image in scored["images"][-2:]) / 2 == pytest.approx(done.int8.int8_psnr, abs=1e-4)
    with pytest.raises(udctoolbox.InputError, match="48x32 only"):
        udctoolbox.restore("int8.onnx", torch.rand(3, 8, 8))


def test_bad_exports_are_refused(udctool, model_file, pairs):
    assert "--data" in udctool("export", model_file, "-o", "a.onnx", "--int8").err
    Path("cut.onnx").write_bytes(b"\x08")
    code, _, error = udctool("evaluate", "cut.onnx", "--data", pairs)
    assert code == 2 and "cut.onnx is not a whole ONNX model" in error


def test_a_state_dict_is_imported(udctool, model_file):
    tiny, full = udctoolbox.load(model_file), RESTORERS.build(dict(type="DWFormer"))
    torch.save({"state_dict": {f"module.{k}": v for k, v in full.state_dict().items()}, "epoch": 3}, "full.pth")
    torch.save(tiny.state_dict(), "tiny.pth")
    assert udctool("import", "full.pth", "-o", "full.safetensors").code == 0
    assert "--type" in udctool("import", "tiny.pth", "-o", "tiny.safetensors").err
    named = ("import", "tiny.pth", "-o", "tiny.safetensors", "--type", "DWFormer", "--set", "width=8")
    assert "do not fit" in udctool(*named).err
    assert udctool(*named, "--set", "depths=(1,1,1,1,1)").code == 0
    for name, model in (("full", full), ("tiny", tiny)):
        torch.testing.assert_close(udctoolbox.load(f"{name}.safetensors").state_dict(), model.state_dict())


def test_pickled_code_is_not_run(udctool):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"weights": Payload()}, "bad.pth")
    code, _, error = udctool("import", "bad.pth", "-o", "bad.safetensors")
    assert code == 2 and "could run code" in error and not Path("ran").exists()
