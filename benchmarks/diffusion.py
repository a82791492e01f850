"""A trained diffusion model's noise estimator on clean photos, and its samplers on held-out pairs.

python benchmarks/diffusion.py MODEL [--photos FOLDER] [--pairs DATA [--camera FILE]]
"""

import argparse

import tuned  # noqa: F401

# isort: split
import torch

import udctoolbox
from udctoolbox.inference.images import ready
from udctoolbox.io.images import list_images, read_image
from udctoolbox.restorers.diffusion import Diffusion


@torch.no_grad()
def estimator(model: Diffusion, folder: str) -> None:
    """Noise is added, clipped and rounded to 8 bits, as in a file."""
    torch.manual_seed(0)
    photos = [read_image(path)[None].to(model.device) for path in list_images(folder)]
    print("true/255  mean error  worst error  within 15 %  median timestep  true timestep")
    for level in (5, 10, 25, 50):
        noisy = ((255 * photo + level * torch.randn_like(photo)).round().clamp(0, 255) / 255 for photo in photos)
        estimates = torch.cat([model.estimator(image) for image in noisy])
        errors = (estimates * 255 / level - 1).abs()
        chosen, true = (model.denoiser.timestep(d).median() for d in (estimates, estimates.new_tensor([level / 255])))
        within = f"{(errors <= 0.15).sum()} of {len(errors)}"
        print(f"{level:8}  {errors.mean():10.1%}  {errors.max():11.1%}  {within:>11}  {chosen:15}  {true:13}")


def samplers(model: Diffusion, pairs: str, camera: str | None) -> None:
    configs = [dict(type=name) for name in ("SingleStep", "DDIM", "DDPM")]
    for config in [*configs, dict(type="Posterior", camera=udctoolbox.load(camera))] if camera else configs:
        result = udctoolbox.evaluate(model.use_sampler(config), data=pairs, device=model.device)
        print(
            f"{config['type']:10}  {result['mean']['psnr']:.2f} dB  (input {result['input']['psnr']:.2f})", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    for option in ("--photos", "--pairs", "--camera", "--device"):
        parser.add_argument(option)
    options = parser.parse_args()
    model = ready(options.model, options.device)
    if not isinstance(model, Diffusion):
        parser.error(f"{options.model} is not a diffusion model")
    if options.photos:
        estimator(model, options.photos)
    if options.pairs:
        samplers(model, options.pairs, options.camera)


if __name__ == "__main__":
    main()
