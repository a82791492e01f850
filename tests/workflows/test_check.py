import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import udctoolbox
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import read_frame, write_frame


@pytest.fixture(scope="module")
def sound(make_pairs, tmp_path_factory):
    root = tmp_path_factory.mktemp("sound")
    make_pairs(root / "train", 3, (160, 224))
    make_pairs(root / "test", 2, (160, 224), first=3)
    return root


@pytest.fixture
def data(sound):
    return Path(shutil.copytree(sound, "data"))


def change(source, function, target=None):
    write_frame(target or source, Frame(np.ascontiguousarray(function(read_frame(source).pixels))))


def recompressed(source, target, function=lambda pixels: pixels):
    Path(target).parent.mkdir(exist_ok=True)
    small = cv2.resize(function(cv2.imread(str(source))), None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA)
    cv2.imwrite(str(target), small, [cv2.IMWRITE_JPEG_QUALITY, 60])


def test_sound_data_passes(udctool, sound):
    done = udctool("check", sound)
    assert done.code == 0 and "No faults" in done.out and "3 pairs" in done.out


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("shift", lambda pixels: np.roll(pixels, 2, 1)),
        ("shift", lambda pixels: np.roll(pixels, -2, 0)),
        ("size", lambda pixels: pixels[:-1]),
        ("depth", lambda pixels: pixels.astype(np.uint16) * 257),
        ("range", lambda pixels: pixels.astype(np.uint16) * 4),
        ("clipping", lambda pixels: (pixels * 8.0).clip(0, 255).astype(np.uint8)),
        ("shift", lambda pixels: cv2.warpAffine(pixels, cv2.getRotationMatrix2D((112, 80), 1, 1), (224, 160))),
        ("moved", lambda pixels: cv2.circle(pixels.copy(), (100, 80), 25, (10, 10, 10), -1)),
        ("unrelated", lambda pixels: np.random.default_rng(0).permutation(pixels, axis=1)),
    ],
)
def test_a_planted_fault_is_found_by_name(data, kind, fault):
    change(path := data / "train/LQ/1.png", fault)
    findings = udctoolbox.check(data).findings
    assert kind in {finding.kind for finding in findings}
    assert all(str(path) in finding.message for finding in findings)


def test_a_shift_of_every_pair_is_found(data):
    for path in (data / "test/LQ").iterdir():
        change(path, lambda pixels: np.roll(pixels, 2, 1))
    assert [(f.kind, "2.0 px right" in f.message) for f in udctoolbox.check(data).findings] == [("shift", True)] * 2


def test_all_faults_are_listed_in_one_run(udctool, data):
    (data / "test/HQ/3.png").unlink()
    (data / "test/LQ/4.png").write_bytes(b"cut")
    for half in ("LQ", "HQ"):
        shutil.copy(data / f"train/{half}/0.png", data / f"train/{half}/7.png")
        change(data / f"train/{half}/1.png", lambda pixels: pixels[::2, ::2], data / f"train/{half}/8.png")
        np.save(data / f"train/{half}/9.npy", read_frame(data / f"train/{half}/2.png").pixels.astype(np.float32))
    done = udctool("check", data)
    assert done.code == 2
    for text in ("orphan: data/test/LQ/3.png", "unreadable: data/test/LQ/4.png", "range: data/train/LQ/9.npy"):
        assert text in done.out
    assert "HQ/7.png is the same image as" in done.out and "HQ/8.png is a near copy of" in done.out


def test_a_scene_in_two_splits_is_found(data):
    for half in ("LQ", "HQ"):
        recompressed(data / f"test/{half}/4.png", data / f"train/{half}/copy.jpg")
    (finding,) = udctoolbox.check(data).findings
    assert finding.kind == "leak" and "4.png" in finding.message and "copy.jpg" in finding.message


def test_opencvs_random_state_is_left_alone(sound):
    def draw(between):
        cv2.setRNGSeed(7)
        between()
        return cv2.randu(np.zeros(4), 0, 1).tolist()

    assert draw(lambda: udctoolbox.check(sound)) == draw(lambda: None)


def test_the_real_samples_raise_no_alarm(samples):
    audit = udctoolbox.check(samples, photos=samples / "photos")
    assert len(audit.sets) == 3 and not audit.findings


@pytest.mark.parametrize(
    ("name", "shift", "axis"),
    [("Toled/LQ/0", 2, 1), ("Toled/LQ/1", -2, 1), ("Toled/LQ/0", -2, 0), ("Poled/LQ/16", 2, 0)],
)
def test_a_2_px_shift_in_a_real_pair_is_found(samples, name, shift, axis):
    display = name.partition("/")[0]
    shutil.copytree(samples / "udc2020" / display, display, copy_function=shutil.copyfile)
    Path(name).parent.chmod(0o755)
    change(f"{name}.png", lambda pixels: np.roll(pixels, shift, axis))
    (finding,) = udctoolbox.check(display).findings
    assert finding.kind == "shift" and name in finding.message


def test_real_scenes_are_found_among_photos_however_they_were_changed(samples):
    clean = samples / "udc2020/Toled/HQ"
    recompressed(clean / "0.png", "photos/resized.jpg")
    recompressed(clean / "1.png", "photos/srgb.jpg", lambda p: (255 * (p / 255) ** 0.45).astype(np.uint8))
    recompressed(clean / "0.png", "photos/cropped.jpg", lambda p: np.rot90(p[100:900, 300:1500]))
    recompressed(clean / "1.png", "photos/mirrored.jpg", lambda p: p[100:, :400:-1])
    recompressed(samples / "udc2020/Poled/HQ/16.png", "photos/other.jpg")
    findings = udctoolbox.check(clean.parent, photos="photos").findings
    found = {tuple(Path(word).stem for word in f.message.split() if word.endswith((".png", ".jpg"))) for f in findings}
    assert found == {("0", "resized"), ("1", "srgb"), ("0", "cropped"), ("1", "mirrored")}
