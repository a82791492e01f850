import sys
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import udctoolbox
from udctoolbox import InputError
from udctoolbox.io.video import Clip
from udctoolbox.io.ycbcr import MATRICES, Planes


def unchanged(image):
    return image


def restore(source, model=unchanged, **options):
    done = udctoolbox.restore_files(model, source, "out", fuse=False, **options)
    assert not done.failed, done.failed
    return done.written[0]


def levels(path):
    return np.stack([frame.pixels / np.iinfo(frame.pixels.dtype).max * 255 for frame in Clip(path)])


def described(path):
    """What a player would find."""
    with av.open(path) as file:
        frames = list(file.decode(video=0))
        first, end = frames[0], frames[-1].time + float(frames[-1].duration * frames[-1].time_base)
        tags = first.colorspace, first.color_range == 2, first.color_trc, first.color_primaries
        shape = first.width, first.height, first.rotation, first.format.components[0].bits
    with av.open(path) as file:
        sound = [(p.stream.index, bytes(p)) for p in file.demux() if p.stream.type == "audio" and p.size]
    times = [round(frame.time, 3) for frame in frames]
    return tags, shape, times, round(end, 3), sorted(sound, key=lambda packet: packet[0])


def test_colour_bars_have_their_published_levels():
    red, white = np.array([[[255, 0, 0]]], np.uint8), np.full((1, 1, 3), 255, np.uint8)
    assert np.ravel(Planes(1, False).from_rgb(red)).tolist() == [63, 102, 240]
    assert np.ravel(Planes(6, False).from_rgb(red)).tolist() == [81, 90, 240]
    assert np.ravel(Planes(9, False, 10).from_rgb(white)).tolist() == [940, 512, 512]


@given(st.sampled_from(sorted(MATRICES)), st.booleans(), st.sampled_from([8, 10, 12, 16]))
def test_planes_hold_rgb_without_bias(matrix, full_range, bits):
    planes, pixels = Planes(matrix, full_range, bits), np.random.default_rng(0).integers(0, 65536, (64, 64, 3), "u2")
    back = planes.to_rgb(planes.from_rgb(pixels))
    error = back / np.iinfo(back.dtype).max - pixels / 65535
    assert np.abs(error).max() < 2 / 2**bits + 3e-5 and np.abs(error.mean((0, 1))).max() < 0.05 / 2**bits + 3e-5


KINDS = {
    "untagged.mp4": dict(sounds=1),
    "phone.MOV": dict(colorspace=1, color_trc=1, color_primaries=1, rotation=(-90,), sounds=2),
    "full.mp4": dict(colorspace=5, color_range=2, times=[0, 33, 70, 170, 203, 500]),
    "late.mkv": dict(times=[900, 933, 970, 1170, 1203, 1500], rotation=(90, True)),
    "ten.mp4": dict(codec="libx265", pix_fmt="yuv420p10le", colorspace=9, color_trc=14, color_primaries=9),
    "webcam.avi": dict(codec="mjpeg", pix_fmt="yuvj422p", color_range=2, qmax=2),
}


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("name", KINDS)
def test_a_clip_keeps_its_sound_times_rotation_depth_and_tags(make_clip, name, lossless):
    source = make_clip(name, **KINDS[name])
    result = restore(source, lossless=lossless, crf=None if lossless else 4)
    assert described(result) == described(source)
    assert np.abs(levels(result) - levels(source)).mean() < (0.5 if lossless else 2)
    with av.open(result) as file:
        assert (file.streams.video[0].cctx.name == "ffv1") == lossless


@pytest.mark.parametrize("tags", [{}, dict(colorspace=1), dict(colorspace=9), dict(colorspace=1, color_range=2)])
def test_the_matrix_and_the_range_are_believed(make_clip, pan, tags):
    assert np.abs(levels(make_clip("a.mkv", codec="ffv1", pix_fmt="yuv444p", **tags)) - pan()).max() < 2.5


@pytest.mark.parametrize("pix_fmt", ["gray", "bgr0", "yuv411p"])
def test_rare_layouts_are_read(make_clip, pix_fmt):
    frames = [np.full((16, 16, 3), 100, np.uint8)] * 2
    assert np.abs(levels(restore(make_clip("a.mkv", frames, "ffv1", pix_fmt), lossless=True)) - 100).max() < 1


@pytest.mark.parametrize(("degrees", "flip"), [(-90, False), (180, False), (90, True), (0, True)])
def test_frames_are_upright_but_restored_as_stored(make_clip, pan, degrees, flip):
    source, seen = make_clip("a.mkv", codec="ffv1", pix_fmt="bgr0", rotation=(degrees, flip)), []
    upright = np.rot90(pan()[0], degrees // 90)
    assert np.array_equal(levels(source)[0].round(), upright[:, ::-1] if flip else upright)
    restore(source, lambda image: seen.append(image[0].permute(1, 2, 0).clone()) or image)
    assert np.allclose(seen[0] * 255, pan()[0], atol=0.01)


def test_a_trimmed_clip_stays_trimmed(make_clip):
    source = make_clip("a.mp4", times=[-400, -200, 0, 40, 80, 120], sounds=1)
    for lossless in (False, True):
        assert [float(frame.time) for frame in Clip(restore(source, lossless=lossless))] == [0, 0.04, 0.08, 0.12]


def test_odd_sides_survive(make_clip, pan):
    source = make_clip("a.webm", pan(3, (37, 51)), "libvpx-vp9")
    assert np.abs(levels(restore(source, crf=4)) - levels(source)).mean() < 2


def test_a_declared_curve_is_converted_or_refused(make_clip):
    model, grey = udctoolbox.wrap(lambda image: image / 2, input_space="linear"), [np.full((16, 16, 3), 255, "u1")]
    assert levels(restore(make_clip("a.mp4", grey, color_trc=1), model)).mean() == pytest.approx(188, abs=1.5)
    assert levels(restore(make_clip("b.mp4", grey), model)).mean() == pytest.approx(128, abs=1.5)
    (reason,) = udctoolbox.restore_files(model, make_clip("c.mp4", grey, color_trc=18), "out").failed.values()
    assert "HLG" in reason and described(restore("c.mp4", model, input_space="srgb")) == described("c.mp4")


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "a.avi"])
@pytest.mark.parametrize("share", [0, 0.1, 0.7])
def test_a_truncated_clip_leaves_nothing(make_clip, pan, udctool, identity_file, name, share):
    data = make_clip(name, pan(30), "mjpeg", "yuvj420p").read_bytes()
    Path(name).write_bytes(data[: int(share * len(data))])
    code, _, error = udctool("restore", identity_file, name, "-o", "out")
    assert code == 2 and name in error and "cut short" in error and not list(Path("out").iterdir())


def test_an_avi_file_has_even_times_and_is_refused_if_it_ends_after_a_whole_frame(make_clip, pan):
    source = make_clip("a.avi", pan(20))  # with B-frames
    assert np.diff(described(restore(source))[2]) == pytest.approx(0.04)
    with av.open(source) as file:
        end = [packet.pos + packet.size for packet in file.demux() if packet.size][9]
    Path("b.avi").write_bytes(source.read_bytes()[:end])
    with pytest.raises(InputError, match="cut short"):
        Clip("b.avi")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such names")
def test_a_colon_in_a_name_is_no_protocol(make_clip):
    make_clip("a.mp4").rename("call-12:30.mp4")
    assert len(Clip(*udctoolbox.restore_files(unchanged, "call-12:30.mp4", "done-12:31").written)) == 6


def test_a_deep_clip_that_is_too_small_for_hevc_is_refused(make_clip, pan):
    source = make_clip("a.mkv", pan(2, (8, 12)), "ffv1", "yuv420p10le")
    assert "--lossless" in udctoolbox.restore_files(unchanged, source, "out").failed[source]


def test_damage_in_the_middle_leaves_nothing(make_clip):
    data = bytearray(make_clip("a.mp4").read_bytes())
    with av.open("a.mp4") as file:
        start = [packet.pos for packet in file.demux()][3]
    data[start : start + 20] = bytes(range(100, 120))
    Path("a.mp4").write_bytes(data)
    (reason,) = udctoolbox.restore_files(unchanged, "a.mp4", "out").failed.values()
    assert "damaged" in reason and not list(Path("out").iterdir())


def test_an_interruption_leaves_nothing(make_clip):
    def interrupted(image, calls=iter(range(9))):  # noqa: B008
        if next(calls) == 4:
            raise KeyboardInterrupt
        return image

    with pytest.raises(KeyboardInterrupt):
        restore(make_clip("a.mp4", sounds=1), interrupted)
    assert not list(Path("out").iterdir())


def test_a_playlist_is_not_followed(make_clip):
    make_clip("private.mkv")
    Path("a.mp4").write_text("ffconcat version 1.0\nfile private.mkv\n")
    with pytest.raises(InputError, match="not a video"):
        Clip("a.mp4")


def test_a_folder_holds_photos_and_clips_and_nothing_is_replaced(make_clip, make_pairs, udctool, identity_file):
    make_clip(make_pairs("in", count=1) / "b/50% a:b.mp4")
    assert "2 images and 1 clip" in udctool("restore", identity_file, "in", "-o", "out").out
    Path("out/b/50% a:b.mp4").write_text("mine")
    assert "--overwrite" in udctool("restore", identity_file, "in", "-o", "out").err
    assert Path("out/b/50% a:b.mp4").read_text() == "mine"
    assert "overwrite the input" in udctool("restore", identity_file, "in/b", "-o", "in/b", "--overwrite").err


def test_the_missing_extra_is_named(make_clip, monkeypatch):
    make_clip("a.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r"\[video\]"):
        Clip("a.mp4")


def test_frames_are_ordinary_frames(make_clip):
    first, second, *_ = Clip(make_clip("a.mp4", rotation=(-90,)))
    assert first.pixels.shape == (64, 48, 3) and first.on_sensor().pixels.shape == (48, 64, 3)
    assert float(replace(second, alpha=None).time) == 0.04
