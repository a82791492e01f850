"""The published networks against their specifications: sizes by part, and each fast form against the plain one."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torch.testing import assert_close

import udctoolbox
from udctoolbox.core.component import keeping_buffers
from udctoolbox.layers.basic import InstanceNorm
from udctoolbox.layers.convolutional import WeightNormConv, conv
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.baselines import bnudc, fsi, pdcrn, sgdan, ucmnet
from udctoolbox.training.task import TASKS, Batch

COLOUR = {"colour.stem": 38_108, "colour.encoder": 360_200, "colour.decoder colour.skips": 455_376}
COLOUR |= {"colour.tail": 3_468}
# The counts of the authors' code, less the layers that reach no output. A key lists parts, and * is any index.
SIZES = {
    "SGDAN": {
        **{"": 28_842_905, "entry": 3_245_056, "blocks": 23_598_080, "head": 1_731},
        **{"levels.0": 1_536_562, "levels.1": 370_482, "levels.2": 90_994},
        **{"levels.0.body.3": 1_327_154, "levels.1.body.3": 331_826, "levels.2.body.3": 82_994},
    },
    "ECFNet": {
        **{"": 16_845_507, "encoder": 7_422_912, "decoder": 7_422_912, "emit": 200_073, "join": 24_360},
        **{"stem": 672, "down": 135_024, "up": 239_784, "head": 651},
        **{"embed.0": 9_333, "embed.1": 36_525, "embed.2": 36_525},
        **{"merge.0": 20_784, "merge.1": 83_040, "merge.2": 83_040},
        **{"fuse.0": 11_568, "fuse.1": 338_976, "fuse.2": 389_664, "fuse.3": 389_664},
    },
    "PDCRN": {
        **{"": 3_118_380, "encoder": 1_581_280, "decoder": 1_537_100, "encoder.0": 21_536, "decoder.6": 444},
        **{"encoder.1": 71_328, "encoder.4": 284_992, "encoder.7": 1_139_328},
        **{"encoder.3 encoder.6": 64_096, "decoder.1 decoder.3": 41_008},
    },
    "BNUDC": {"": 4_574_559, "stem": 194_900, "trunk": 3_506_904, "tail": 15_576, "colour.smooth": 27, **COLOUR},
    "FSI": {
        **{"": 5_269_408, "stem": 41_568, "trunk": 4_204_704, "gain": 82_992, "offset": 82_992, **COLOUR},
        **{"trunk.0": 1_401_568, "trunk.0.blocks.0.0": 267_448, "trunk.0.blocks.0.0.gate": 424},
        **{"trunk.0.blocks.0.0.distillers.0": 119_448, "trunk.0.blocks.0.0.spectral.0": 14_064},
    },
    "UCMNet": {  # each of the four memory attentions has 64 values less than the authors', which never use them
        **{"": 3_196_259 - 256, "stem": 1_792, "middle": 316_672, "head": 1_728, "uncertainty": 37_123},
        **{"encoder.*.0": 65_536, "encoder.*.1": 633_344, "decoder.*.block": 633_344, "decoder.*.up": 65_536},
        **{"decoder.*.transformer": 1_052_424 - 256, "decoder.*.image": 92_556},
        **{"decoder.*.guide decoder.*.uncertainty": 296_204, "decoder.0.transformer.attention": 176_257 - 64},
        **{"decoder.0.transformer.rest.0": 35_200, "decoder.0.transformer.rest.1": 16_449},
    },
}


def count(model, parts=""):
    paths = {part.replace("*", str(index)) for part in parts.split(" ") for index in range(4)}
    return sum(weight.numel() for path in paths for weight in model.get_submodule(path).parameters())


def outline(name, **arguments):
    with torch.device("meta"):
        return RESTORERS.build(dict(type=name, **arguments))


def small(name, **arguments):
    return RESTORERS.build(dict(RESTORERS.get(name).example, type=name, **arguments))


@pytest.mark.parametrize("name", SIZES)
def test_parameters_in_total_and_by_part(name):
    model = outline(name)
    assert {parts: count(model, parts) for parts in SIZES[name]} == SIZES[name]


@pytest.mark.parametrize(
    ("name", "levels", "sizes"),
    [
        ("ResUNet", 3, (14_958_467, 6_567_552, 1_770_240, 6_563_584)),
        ("ResUNet", 4, (28_378_755, 14_088_576, 2_360_064, 11_873_024)),
        ("ResUNet", 5, (82_206_339, 56_561_024, 8_258_816, 17_329_408)),
        ("RDUNet", 3, (16_653_955, 8_263_040, 1_770_240, 6_563_584)),
        ("RDUNet", 4, (31_696_131, 12_686_848, 5_899_520, 13_052_672)),
        ("RDUNet", 5, (76_490_499, 41_112_320, 9_438_720, 25_882_368)),
    ],
)
def test_parameters_of_each_depth_of_yangs_networks(name, levels, sizes):
    model = outline(name, levels=levels)
    assert [count(model, part) for part in ("", "encoder", "bottom", "decoder", "head")] == [*sizes, 57_091]
    assert model.multiple == 2**levels


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("name", [*SIZES, "ResUNet", "RDUNet"])
def test_every_layer_reaches_an_output_with_any_channels_in_bfloat16(name, channels):
    model, image = small(name, channels=channels), torch.rand(1, channels, 32, 48)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = [x for pair in model.with_uncertainty(image) for x in pair] if name == "UCMNet" else [model(image)]
    assert outputs[0].shape == image.shape
    sum(output.float().square().mean() for output in outputs).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.requires_grad)


@pytest.mark.parametrize(
    ("name", "wrong"),
    [("SGDAN", 12), ("PDCRN", 6), ("FSI", 6), ("ResUNet", 3), ("UCMNet", 2), ("ECFNet", 1)],
)
def test_a_width_that_the_layers_cannot_have_is_refused(name, wrong):
    with pytest.raises(udctoolbox.InputError, match="width"):
        small(name, width=wrong)


@given(st.integers(2, 20), st.integers(2, 20), st.sampled_from([1, 2, 16]))
def test_reflect_padding_is_numpys_at_any_size(height, width, dilation):
    layer, features = sgdan.ReflectedConv(2, 2, dilation=dilation), torch.rand(1, 2, height, width)
    padded = torch.from_numpy(np.pad(features.numpy(), [(0, 0)] * 2 + [(dilation, dilation)] * 2, "reflect"))
    assert_close(layer(features), F.conv2d(padded, layer.weight, layer.bias, dilation=dilation))


def test_sgdans_head_and_normalisation_equal_the_plain_layers():
    head, features = sgdan.EnlargingConv(4, 3), torch.rand(2, 4, 5, 7)
    enlarged = F.pad(F.interpolate(features, scale_factor=2), (1, 1, 1, 1), "reflect")
    assert_close(head(features), F.conv2d(enlarged, head.weight, head.bias))
    assert_close(InstanceNorm()(features), F.instance_norm(features))


def test_sgdan_sees_the_image_as_pillow_halves_it():
    pixels = np.random.default_rng(0).integers(40, 216, (32, 48, 3), np.uint8)
    model, seen = small("SGDAN"), []
    model.entry.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)
    halved = np.asarray(Image.fromarray(pixels).resize((24, 16), Image.Resampling.BICUBIC))
    assert np.abs(seen[0][0].permute(1, 2, 0).numpy() * 128 + 128 - halved).max() < 1.2  # Pillow rounds twice


def test_pdcrns_low_band_is_the_mean_and_its_inverse_undoes_it():
    model, image, seen = pdcrn.PDCRN(width=4), torch.rand(1, 3, 16, 16), []
    model.encoder = model.decoder = nn.Identity()
    model.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    assert_close(model(image), image)
    assert_close(seen[0][:, ::4], F.avg_pool2d(image, 2))


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([7, 15]))
def test_the_shared_filters_gradients_are_those_of_a_convolution(height, width, side):
    layer, features = bnudc.SharedFilter(side).double(), torch.randn(2, 3, height, width).double().requires_grad_()
    assert torch.equal(layer(features), features)
    layer.kernel.data.normal_()
    plain = F.conv2d(features.flatten(0, 1)[:, None], layer.kernel[None, None], padding=side // 2).view_as(features)
    inputs, gradient = (features, layer.kernel), torch.randn_like(features)
    assert_close(*(torch.autograd.grad(output, inputs, gradient) for output in (layer(features), plain)))


def test_weight_normalisation_is_torchs():
    ours, features = WeightNormConv(3, 4, dilation=2), torch.rand(1, 3, 6, 6)
    theirs = nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3, padding=2, dilation=2, bias=False))
    theirs.weight = ours.weight.detach().clone()
    assert_close(ours(features), theirs(features))
    ours.weight.data *= 3
    assert_close(ours(features), theirs(features))


@pytest.mark.parametrize("make", [conv, WeightNormConv])
def test_a_dilated_kernels_gradient_is_right_in_bfloat16(make):
    layer, gradients = make(40, 20, dilation=2), []
    features = torch.randn(2, 40, 32, 32).contiguous(memory_format=torch.channels_last)
    for reduced in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=reduced):
            gradients += torch.autograd.grad(layer(features).float().sin().sum(), layer.weight)
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[0].norm()


def test_matrix_channel_3i_plus_j_weighs_input_colour_j_in_output_colour_i():
    branch, image = bnudc.ColourBranch(3, 4, smoothed=True), torch.rand(1, 3, 16, 16)
    matrix, shift = branch.tail.bias[:9].view(3, 3, 1, 1), branch.tail.bias[9:]
    branch.tail.weight.data.zero_()
    assert_close(branch(image, 2 * image), F.conv2d(2 * image, matrix, shift))


def test_fsis_spectral_layer_mixes_one_half_along_rows_and_the_other_along_columns():
    layer, features = fsi.SpectralLayer(4), torch.zeros(1, 2, 6, 8)
    layer.narrow = layer.widen = nn.Identity()
    for mix in layer.mix:
        mix[0].weight.data = torch.tensor([[1.0, 0.3], [0.5, 1.0]]).view(2, 2, 1, 1)
    features[..., 2, 3] = 1
    reached = layer(features)[0].abs() > 1e-6
    assert set(reached[0].nonzero()[:, 0].tolist()) == {2} and reached[0].sum() > 1
    assert set(reached[1].nonzero()[:, 1].tolist()) == {3} and reached[1].sum() > 1


@pytest.mark.parametrize("features", [torch.arange(140.0).view(1, 2, 10, 7).square().sin(), torch.ones(1, 2, 4, 8)])
def test_ucmnet_changes_magnitudes_and_keeps_phases_even_of_empty_bins(features):
    layer, features = ucmnet.OnMagnitudes(nn.Conv2d(2, 2, 3, padding=1)), features.clone().requires_grad_()
    spectrum = torch.fft.rfft2(features)
    plain = torch.fft.irfft2(layer[0](spectrum.abs()) * (1j * spectrum.angle()).exp(), features.shape[2:])
    assert_close(layer(features), plain)
    assert torch.autograd.grad(layer(features).square().sum(), features)[0].abs().max() < 100


def test_ucmnets_keys_follow_their_pixels_in_training_alone():
    memory = ucmnet.Memory(2, 3)
    memory.keys.copy_(start := torch.tensor([[1.0, 0], [0, 1], [-1, -1]]))
    guide = torch.tensor([[4.0, 1], [2, 0], [0, 3]]).T.reshape(1, 2, 1, 3)
    prompts = F.cosine_similarity(guide[0, :, 0].T[:, None], start, dim=2).softmax(1) @ memory.prompts
    assert_close(memory.eval()(guide)[0, :, 0].T, prompts)
    with keeping_buffers(memory):
        memory.train()(guide)
        assert_close(memory.keys.data, 0.9 * start + 0.1 * torch.tensor([[3, 0.5], [0, 3], [0, 0]]))
    assert torch.equal(memory.keys, start)


def test_ucmnets_loss_sums_five_scales(tiny_config):
    config = dict(type="Uncertainty", losses=dict(l1=dict(type="L1")))
    task = TASKS.build(config, model=dict(type="UCMNet", width=4, memory=2))
    for weight in task.parameters():
        weight.data.zero_()  # every scale then returns its input, with no uncertainty
    dark = torch.zeros(1, 3, 32, 32)
    losses = task.losses(Batch(dark, dark + 0.5))
    assert losses["l1"].item() == pytest.approx(0.5 * 31 / 16)
    borders = sum(2**-scale * 4 / (32 >> scale) for scale in range(5))  # the Laplacian of a constant, padded by zeros
    assert losses["uncertain_edges"].item() == pytest.approx(100 * 0.5 * borders)
    with pytest.raises(udctoolbox.InputError, match="no uncertainty"):
        udctoolbox.train(tiny_config | {"task": config})
