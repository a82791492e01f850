from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from udctoolbox import InputError
from udctoolbox.data.layouts import SCORING, TRAINING, VALIDATION, find_pairs, require_set
from udctoolbox.io.frame import Frame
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


def test_alignformers_layout(make_pairs):
    for split, first in (("train", 0), ("test_sub", 5)):
        make_pairs("set", 1, first=first, halves=(f"lq/{split}/001", f"AlignFormer/{split}/001"))
        make_pairs("set", 1, first=first, halves=(f"ref/{split}/001",) * 2)
    (train,), (test,) = find_pairs("set"), find_pairs("set", SCORING)
    assert (train.name, test.name) == ("001/0", "001/5") and "AlignFormer" in test.clean.label


@pytest.mark.parametrize("suffix", [".npy", ".png"])
def test_udc_vits_layout(suffix):
    frames = np.random.default_rng(0).integers(256, size=(3, 2, 2, 8, 8, 3), dtype=np.uint8)
    for split, halves in zip(("training", "validation", "test"), frames, strict=True):
        for half, clip in zip(("Input", "GT"), halves, strict=True):
            for index, frame in enumerate(clip):
                write_frame(f"vit/{split}/{half}/17/{index:04d}{suffix}", Frame(frame))
    for splits, halves in zip((TRAINING, VALIDATION, SCORING), frames, strict=True):
        found = require_set("vit", splits)
        pairs = found.pairs(encoding=found.encoding())
        assert np.array_equal(pairs[1].pixels(), halves[:, 1]) and {found.scene(p.name) for p in pairs} == {"17"}


@pytest.mark.parametrize("other", ["test_sub", "Testing", "valid", "holdout", "eval 2", "testB"])
@pytest.mark.parametrize("layout", ["{half}/{split}", "{split}/{half}", "{split}/toled/{half}"])
@pytest.mark.parametrize("halves", [("LQ", "HQ"), ("LQ", "sharp")])
def test_scoring_never_falls_back_to_training_pairs_beside_others(make_pairs, other, layout, halves):
    for split, first, own in (("train", 0, ("LQ", "HQ")), (other, 5, halves)):
        make_pairs("set", 1, (8, 8), first, [layout.format(half=half, split=split) for half in own])
    assert names(find_pairs("set")) == names(find_pairs("set", ["train"])) == ["0"]
    if "HQ" in halves:
        assert [Path(name).name for name in names(find_pairs("set", SCORING))] == ["5"]
    else:
        with pytest.raises(InputError, match=other):
            find_pairs("set", SCORING)


def test_training_pairs_alone_are_scored_and_a_place_is_no_split(make_pairs):
    for place in ("train_station", "park"):
        make_pairs("set/train", 1, halves=(f"LQ/{place}", f"HQ/{place}"))
    assert names(find_pairs("set", SCORING)) == ["park/0", "train_station/0"]


def test_every_orphan_is_listed(make_pairs):
    folder = make_pairs("set", 3, first=1)
    (folder / "LQ/3.png").unlink()
    (folder / "HQ/2.png").unlink()
    with pytest.raises(InputError, match=r"HQ.3\.png\n.*LQ.2\.png"):
        find_pairs(folder)
