import pytest
import spandrel
import torch
from spandrel.architectures.NAFNet import NAFNet
from spandrel.architectures.SwinIR import SwinIR

import udctoolbox
from udctoolbox.testing import check

SWINIR = dict(embed_dim=12, depths=[2], num_heads=[2], window_size=8, img_size=16)


@pytest.mark.parametrize("arguments", [{}, dict(architecture="SwinIR", options=SWINIR | dict(drop_path_rate=0.0))])
def test_contract(arguments):
    check("restorer", "Spandrel", **arguments)


@pytest.mark.parametrize(
    "build", [lambda: SwinIR(**SWINIR), lambda: NAFNet(width=8, enc_blk_nums=[1, 1], dec_blk_nums=[1, 1])]
)
def test_a_community_checkpoint_gives_what_spandrel_gives(build, tmp_path):
    torch.manual_seed(0)
    torch.save({"params": build().state_dict()}, tmp_path / "community.pth")
    udctoolbox.import_weights(tmp_path / "community.pth", tmp_path / "model.safetensors")
    image = torch.rand(1, 3, 24, 40)
    expected = spandrel.ModelLoader().load_from_file(tmp_path / "community.pth")(image)
    torch.testing.assert_close(udctoolbox.restore(tmp_path / "model.safetensors", image, device="cpu"), expected)


def test_an_upscaler_is_refused(tmp_path):
    torch.save(SwinIR(**SWINIR, upscale=2, upsampler="pixelshuffle").state_dict(), tmp_path / "x2.pth")
    with pytest.raises(udctoolbox.InputError, match="scale of 2"):
        udctoolbox.import_weights(tmp_path / "x2.pth", tmp_path / "model.safetensors")


def test_swinir_trains(tmp_path):
    small = {"model.options": SWINIR, "demo_data": dict(pairs=1, val_pairs=1, frame_size=(32, 32)), "validations": 1}
    run = udctoolbox.train("swinir_toled", demo=True, steps=2, work_dir=tmp_path, overrides=small)
    assert udctoolbox.load(run.model).config()["architecture"] == "SwinIR"
