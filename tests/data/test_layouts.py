from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from udctoolbox import InputError
from udctoolbox.data.layouts import SCORING, TRAINING, VALIDATION, find_pairs
from udctoolbox.io.images import read_frame, write_frame


def names(pairs):
    return [pair.name for pair in pairs]


@pytest.mark.parametrize("halves", [("LQ", "HQ"), ("input", "GT"), ("lq", "gt"), ("Input", "Gt")])
def test_any_spelling_of_the_halves_and_any_extension(make_pairs, halves):
    folder = make_pairs("set", count=3, first=9, halves=halves)
    original = folder / halves[1] / "10.png"
    write_frame(original.with_suffix(".TIF"), read_frame(original))
    original.unlink()
    pairs = find_pairs(folder)
    assert names(pairs) == ["9", "10", "11"]
    assert all(degraded.mean() < clean.mean() for degraded, clean in (pair.tensors() for pair in pairs))


def test_the_udc_2020_download_as_it_unpacks(make_pairs):
    frames = np.random.default_rng(0).integers(256, size=(8, 3, 16, 24, 3), dtype=np.uint8)
    stacks = iter(frames)
    for display, count in (("Toled", 2), ("Poled", 4)):
        make_pairs(f"udc/Train/{display}", count, first=1)
        (folder := Path("udc/UDC_val_test") / display.lower()).mkdir(parents=True)
        for key in ("val_display", "val_gt", "test_display", "test_gt"):
            savemat(folder / f"{display.lower()}_{key}.mat", {key: next(stacks)})
    assert names(find_pairs("udc", TRAINING, "toled")) == ["1", "2"]
    assert len(find_pairs("udc", TRAINING, "P-OLED")) == 4
    assert np.array_equal(find_pairs("udc", VALIDATION, "toled")[2].pixels(), frames[0:2, 2])
    assert np.array_equal(find_pairs("udc", SCORING, "poled")[1].pixels(), frames[6:8, 1])
    with pytest.raises(InputError, match="several datasets"):
        find_pairs("udc")


@pytest.mark.parametrize("folder", ["Toled_{}", "TOLED/{}"])
def test_repacks(make_pairs, folder):
    make_pairs("udc/" + folder.format("train"), 2)
    make_pairs("udc/" + folder.format("test"), 1, first=7)
    assert (names(find_pairs("udc", TRAINING, "toled")), names(find_pairs("udc", SCORING))) == (["0", "1"], ["7"])
    with pytest.raises(InputError, match="no poled pairs"):
        find_pairs("udc", TRAINING, "poled")


def test_splits_inside_the_halves_stay_apart(make_pairs):
    make_pairs("set", 2, halves=("input/train", "GT/train"))
    make_pairs("set", 1, first=5, halves=("input/test", "GT/test"))
    assert (names(find_pairs("set")), names(find_pairs("set", SCORING))) == (["0", "1"], ["5"])


def test_every_orphan_is_listed(make_pairs):
    folder = make_pairs("set", 3, first=1)
    (folder / "LQ/3.png").unlink()
    (folder / "HQ/2.png").unlink()
    with pytest.raises(InputError, match=r"HQ.3\.png\n.*LQ.2\.png"):
        find_pairs(folder)
