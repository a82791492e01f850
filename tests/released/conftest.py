from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from PIL import Image

import udctoolbox


class Golden:
    """How the stored outputs are computed. It uses documented names alone, so that it runs on every release."""

    @staticmethod
    def scene(height, width):
        rng, scene = np.random.default_rng(0), np.full((height, width, 3), 0.2, np.float32)
        for _ in range(60 + height * width // 2000):
            (top, left), (rows, columns) = rng.integers((height, width)), rng.integers(2, 90, 2)
            scene[top : top + rows, left : left + columns] = rng.uniform(0.05, 0.6) * rng.uniform(0.7, 1.3, 3)
        return scene

    @classmethod
    def output(cls, path):
        """Every third pixel of what a restorer makes of the scene, or of a generator's first seeded frame."""
        model = udctoolbox.load(path)
        scene = cls.scene(*(model.frame_size or (40, 56)))
        if model.registry.name == "restorer":
            return udctoolbox.restore(model, scene, device="cpu")[::3, ::3]
        with TemporaryDirectory() as folder:
            Path(folder, "clean").mkdir()
            np.save(Path(folder, "clean/scene.npy"), scene)
            udctoolbox.synthesize(model, Path(folder, "clean"), output=folder, input_space="linear", device="cpu")
            return np.asarray(Image.open(next(Path(folder, "LQ").iterdir())), np.float32)[::3, ::3] / 255

    @classmethod
    @cache
    def capture(cls, display):
        clean = torch.from_numpy(cls.scene(1024, 2048)).permute(2, 0, 1)[None]
        frame = udctoolbox.load(f"camera-{display}").stages["optics"].predict(clean)[0].permute(1, 2, 0).numpy()
        return (frame + np.random.default_rng(1).normal(0, 0.005, frame.shape)).clip(0, 1).astype(np.float32)

    @classmethod
    def zoo_output(cls, name):
        """A sample of what a zoo model makes of a frame that its camera simulated."""
        frame = cls.capture(name.partition("-")[2])
        if name == "dwformer-toled":
            return udctoolbox.restore(name, frame[:128, :192], precision="fp32", device="cpu")[::5, ::5]
        return udctoolbox.restore(name, frame, precision="fp32", device="cpu")[::41, ::41]


@pytest.fixture
def golden():
    return Golden
