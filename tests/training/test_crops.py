import gc
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import udctoolbox
from udctoolbox import InputError
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import write_frame

SMALL = dict(crop_size=16, length=24, simulate=dict(frame_size=(32, 32), pool=3))


def stacked(batches):
    return torch.cat([torch.stack(batch, 1) for batch in batches])


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_items_depend_on_the_seed_and_epoch_but_not_on_workers_or_order(pairs, start):
    shared, alone, other = (udctoolbox.Crops(pairs, "sgm_toled", seed=seed, flips=True, **SMALL) for seed in (1, 1, 2))
    assert shared[0]  # a worker may start from a dataset that has been used
    state = torch.get_rng_state()
    expected = []
    for epoch in range(2):
        alone.set_epoch(epoch)
        expected.append(torch.stack([torch.stack(alone[index]) for index in reversed(range(24))]).flip(0))
    assert torch.equal(state, torch.get_rng_state()) and expected[0].shape == (24, 2, 3, 16, 16)
    loader = DataLoader(shared, 4, num_workers=2, persistent_workers=True, multiprocessing_context=start)
    for epoch in range(2):
        shared.set_epoch(epoch)
        assert torch.equal(stacked(loader), expected[epoch])
    assert len(torch.cat([*expected, stacked(DataLoader(other, 4))]).unique(dim=0)) > 60


def test_the_halves_match_and_the_ratio_holds(pairs):
    Path("half.py").write_text("generator = dict(type='Cascade', stages=dict(dim=dict(type='ChannelGain', gain=0.25)))")
    options = dict(frame_size=(32, 32), pool=2, ratio=0.25)
    crops = udctoolbox.Crops(pairs, "half.py", crop_size=16, length=200, turns=True, simulate=options)
    degraded, clean = stacked(DataLoader(crops, 50)).unbind(1)
    real, simulated = (
        (degraded - gain * clean).abs().amax((1, 2, 3)) < limit for gain, limit in ((0.6, 0.06), (0.25, 1e-3))
    )
    assert (real | simulated).all() and 35 < simulated.sum() < 65


def test_files_go_with_their_epoch_and_the_dataset():
    crops = udctoolbox.Crops(generator="sgm_toled", **SMALL)
    for epoch in range(2):
        crops.set_epoch(epoch)
        assert len(list(crops)) == 24 and len(list(Path(".cache/crops").rglob("*.npy"))) == 3
    (home,) = Path(".cache/crops").iterdir()
    (home / "of-a-killed-job/epoch-0").mkdir(parents=True)
    udctoolbox.Crops(generator="sgm_toled", **SMALL)
    assert len(list(home.rglob("*.npy"))) == 3
    del crops
    gc.collect()
    assert not any(home.iterdir())


def test_aligned_pairs_come_with_their_masks(make_pairs):
    make_pairs("data", 1, size=(16, 16))
    write_frame("data/masks/0.png", Frame(np.tri(16, dtype=np.uint8)[..., None] * 255))
    Path("data/alignment.json").write_text(json.dumps(dict(origins={}, encoding="unit")))
    with pytest.raises(InputError, match="masks=True"):
        udctoolbox.Crops("data", crop_size=16)
    assert torch.equal(udctoolbox.Crops("data", crop_size=16, masks=True)[0][2][0], torch.ones(16, 16).tril())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(crop_size=64), "less than crop_size"),
        (dict(photos="photos"), "need a generator"),
        (dict(generator="sgm_toled", simulate=dict(ration=1)), "Did you mean 'ratio'"),
        (dict(generator="sgm_toled", simulate=dict(lamps=0.5)), "calibrated camera"),
    ],
)
def test_wrong_options_are_refused(pairs, options, message):
    with pytest.raises(InputError, match=message):
        udctoolbox.Crops(pairs, **dict(crop_size=16) | options)
