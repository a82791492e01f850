from concurrent.futures import ThreadPoolExecutor

import torch

from udctoolbox.layers.tiling import bytes_per_pixel


def test_the_memory_probe_ignores_other_threads():
    class Shared(torch.nn.Conv2d):
        def forward(self, image):
            if image.shape[-1] == 64:  # in the middle of the probe, another thread restores a large frame
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(self, torch.zeros(1, 3, 256, 256)).result()
            return super().forward(image)

    shared, alone = (bytes_per_pixel(kind(3, 8, 1), 3, 1, torch.device("cpu")) for kind in (Shared, torch.nn.Conv2d))
    assert shared == alone
