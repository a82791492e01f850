import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

import udctoolbox
from udctoolbox import InputError


def rewrite(pairs, change):
    for path in pairs.glob("?Q/*.png"):
        image, options = change(Image.open(path), int(path.stem))
        Path("set", path.parent.name).mkdir(parents=True, exist_ok=True)
        image.save(Path("set", path.parent.name, path.name), **options)
    return "set"


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_pairs_train(tiny_config, pairs, channels):
    grey = rewrite(pairs, lambda image, _: (image.convert("L"), {}))
    run = udctoolbox.train(tiny_config, data=grey, steps=2, overrides={"model.channels": channels})
    assert udctoolbox.load(run.model).channels == channels and run.result["mean"]["psnr"] > 10


def test_colour_pairs_are_refused_by_a_grey_model(tiny_config):
    with pytest.raises(InputError, match="have 3 channels"):
        udctoolbox.train(tiny_config, overrides={"model.channels": 1})


def test_portrait_and_landscape_pairs_train_as_the_sensor_saw_them(tiny_config, pairs):
    def turned(image, index):
        exif = Image.Exif()
        exif[274] = (1, 6, 3, 8, 6)[index]
        return image, dict(exif=exif)

    plain, mixed = (udctoolbox.train(tiny_config, data=data, steps=2) for data in (pairs, rewrite(pairs, turned)))
    assert mixed.result["images"] == plain.result["images"]


def test_a_declared_colour_space_is_believed_unless_the_user_sets_one(tiny_config, pairs):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    config = tiny_config | dict(data=dict(train=rewrite(pairs, lambda image, _: (image, dict(icc_profile=profile)))))
    udctoolbox.train(config, steps=2, overrides={"stop_after": 1})
    runs = udctoolbox.train(config, resume=True), udctoolbox.train(config, steps=1, overrides={"data.space": "linear"})
    assert [udctoolbox.load(run.model).info.input_space for run in runs] == ["srgb", "linear"]


def test_validation_scores_within_masks_and_resuming_notices_a_changed_one(tiny_config, pairs):
    shutil.copytree(pairs, "set")
    origins = {str(index): [f"pair{index}", f"scene{index}"] for index in range(5)}
    Path("set/alignment.json").write_text(json.dumps(dict(format=1, origins=origins, encoding="unit")))
    Path("set/masks").mkdir()
    mask = np.broadcast_to(np.arange(48) < 36, (32, 48))
    Image.fromarray(~mask).save("set/masks/4.png")
    udctoolbox.train(tiny_config, data="set", steps=2, work_dir="other", overrides={"stop_after": 1})
    Image.fromarray(mask).save("set/masks/4.png")
    with pytest.raises(InputError, match="masks are not those"):
        udctoolbox.train(tiny_config, work_dir="other", resume=True)

    run = udctoolbox.train(tiny_config, data="set", steps=1)
    degraded, clean = (np.asarray(Image.open(f"set/{half}/4.png")) / 255 for half in ("LQ", "HQ"))
    assert run.result["input"]["psnr"] == pytest.approx(
        -10 * np.log10(((degraded - clean)[mask] ** 2).mean()), abs=1e-3
    )
    assert run.result["mean"]["psnr"] == pytest.approx(
        udctoolbox.evaluate(run.model, "set")["images"][4]["psnr"], abs=1e-3
    )
    assert run.result["images"][0]["counted"] == 0.75 and "mask" in run.report.read_text()
    assert {"pair0", "pair3"} < set(udctoolbox.load(run.model).info.training_data)


def test_a_split_that_is_not_recognised_is_not_replaced_by_the_training_pairs(tiny_config, make_pairs):
    make_pairs("set/train", 3), make_pairs("set/holdout", 2, first=5, halves=("noisy", "reference"))
    with pytest.raises(InputError, match="holdout"):
        udctoolbox.train(tiny_config, val="set")
    result = udctoolbox.train(tiny_config, data="set", steps=1).result
    assert [image["name"] for image in result["images"]] == ["2"] and not result["seen_in_training"]
