import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from udctoolbox import InputError
from udctoolbox.core.files import atomic_path, check_output, write_text

ACTIONS = st.tuples(st.sampled_from(["user", "psf", "export"]), st.sampled_from(["a.md", 'größe "b".md']))


@given(st.lists(ACTIONS, min_size=4, max_size=10))
def test_a_command_replaces_only_what_it_wrote_last(tmp_path_factory, actions):
    folder, last = tmp_path_factory.mktemp("outputs"), {}
    for step, (writer, name) in enumerate(actions):
        path, text = folder / name, f"version {step}"
        if writer == "user":
            path.write_text(text)
        elif last.get(name, (writer,))[0] == writer:
            write_text(check_output(path, ".md", by=writer), text, by=writer)
        else:
            with pytest.raises(InputError, match="did not write it"):
                check_output(path, ".md", by=writer)
            with pytest.raises(InputError, match="did not write it"):
                write_text(path, text, by=writer)
            writer, text = last[name]
        last[name] = writer, text
        assert path.read_text() == text and not list(folder.glob(".partial*"))


def test_a_moved_folder_keeps_its_record_but_a_copy_of_a_file_is_the_users():
    write_text("here/a.md", "ours", by="psf")
    Path("here").rename("there")
    Path("there/kept.md").write_text("ours")
    Path("there/link.md").symlink_to("nowhere")
    Path("there/reserved.md").touch()
    for name in ("a.md", "reserved.md"):
        write_text(Path("there", name), "again", by="psf")
    for name in ("kept.md", "link.md"):
        with pytest.raises(InputError, match=name):
            write_text(Path("there", name), "again", by="psf")


@contextmanager
def full_disk(room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("side", [20, 200])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.npy", np.save),
        ("a.pth", lambda path, pixels: torch.save({"w": torch.from_numpy(pixels)}, str(path))),
        ("a.png", lambda path, pixels: Image.fromarray(pixels).save(path)),
    ],
)
def test_a_full_disk_names_the_file_whichever_library_wrote(name, write, side):
    Path(name).write_text("before")
    pixels = np.random.default_rng(0).integers(0, 255, (side, side, 3), np.uint8)
    with pytest.raises(OSError, match=f"Cannot write {name}"), full_disk(500), atomic_path(name) as partial:
        write(partial, pixels)
    assert [path.read_text() for path in Path().iterdir()] == ["before"]
