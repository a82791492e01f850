from pathlib import Path

import numpy as np
import pytest
import torch

import udctoolbox
from udctoolbox.data.cache import cache_pairs
from udctoolbox.data.pairs import LazyImage, Pair
from udctoolbox.generators.simulation import Simulation
from udctoolbox.training.batches import Batches, RealFrames, SimulatedFrames
from udctoolbox.training.settings import parse

# Each pixel holds its own row and column, and a blue that no scene has.
POSITIONS = np.stack([*np.mgrid[:21, :25], np.full((21, 25), 255)], 2).astype(np.uint8)


def batches(config, prepare=lambda frame: frame, simulated=None, **ranks):
    source = LazyImage.of_array("positions", POSITIONS)
    real = RealFrames(cache_pairs([Pair("a", source, source)], Path("cache")), prepare, torch.device("cpu"))
    return Batches(parse(config), real, simulated, **ranks)


def test_crops_start_at_every_even_coordinate_and_no_other(tiny_config):
    batch = batches(tiny_config | dict(batch_size=200, flips=False, turns=False)).draw(0)
    corners = {tuple(corner) for corner in (255 * batch.clean[:, :2, 0, 0]).round().int().tolist()}
    assert corners == {(row, column) for row in (0, 2, 4) for column in (0, 2, 4, 6, 8)}


def test_both_halves_get_all_eight_flips_and_turns(tiny_config):
    batch = batches(tiny_config | dict(batch_size=100)).draw(3)
    assert torch.equal(batch.degraded, batch.clean)
    steps = (255 * (batch.clean[:, :2, :2, :2] - batch.clean[:, :2, :1, :1])).round().flatten(1)
    assert len(steps.unique(dim=0)) == 8


def test_ranks_share_out_one_batch(tiny_config):
    whole = batches(tiny_config).draw(5).clean
    for rank in range(2):
        assert torch.equal(batches(tiny_config, rank=rank, processes=2).draw(5).clean, whole[rank::2])


def test_prepare_sees_the_whole_frame(tiny_config):
    batch = batches(tiny_config, lambda frame: frame.amax((2, 3), keepdim=True).expand_as(frame)).draw(0)
    assert (255 * batch.degraded).round().flatten(2).unique(dim=2)[0].flatten().tolist() == [20, 24, 255]


def test_the_mix_has_its_ratio_and_the_pool_stays_small(tiny_config):
    pool = SimulatedFrames(Simulation(udctoolbox.load("sgm_toled"), size=(24, 24)), lambda frame: frame, 3, 5)
    mixed = batches(tiny_config | dict(simulate=dict(generator="any", ratio=0.3)), simulated=pool)
    real = torch.cat([mixed.draw(step).clean[:, 2].amin((1, 2)) == 1 for step in range(100)])
    assert real.float().mean().item() == pytest.approx(0.7, abs=0.03) and len(pool.frames) <= 3


def test_each_crop_comes_with_its_frames_overview_flipped_alike(tiny_config):
    batch = batches(tiny_config | dict(batch_size=16, turns=False), overview_cell=4).draw(0)
    directions = [(image[:, :2, 1, 1] - image[:, :2, 0, 0]).sign() for image in (batch.clean, batch.overview.clean)]
    assert batch.overview.degraded.shape == (16, 3, 6, 7) and len(directions[0].unique(dim=0)) == 4
    assert torch.equal(*directions)


def test_masked_pixels_give_no_gradient(tiny_config):
    source, mask = (
        LazyImage.of_array("image", pixels) for pixels in (POSITIONS, 255 * (POSITIONS[..., :1] > 9).astype("u1"))
    )
    real = RealFrames(
        cache_pairs([Pair("a", source, source, mask=mask)], Path("cache")), lambda x: x, torch.device("cpu")
    )
    batch = Batches(parse(tiny_config), real, None).draw(0)
    output = torch.rand_like(batch.clean).requires_grad_()
    batch.masked(output).sum().backward()
    assert torch.equal(output.grad[:, 0] > 0, batch.clean[:, 0] > 9.5 / 255)
