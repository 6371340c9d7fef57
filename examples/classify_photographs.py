"""Classifies photographs with a ResNet from timm, and shows that its input has the bits of timm's own transforms.

python examples/classify_photographs.py [IMAGE ...]

It needs timm, and downloads the model's weights.
"""

import sys
import timeit
from pathlib import Path

import timm
import torch
from PIL import Image

import xkern as xk

PHOTOGRAPH = Path(__file__).parents[1] / "tests" / "data" / "astronaut.jpg"


def main() -> None:
    paths = [Path(each) for each in sys.argv[1:]] or [PHOTOGRAPH]
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    side, transform = config["input_size"][-1], timm.data.create_transform(**config)

    def decoded() -> list[Image.Image]:
        return [Image.open(path).convert("RGB") for path in paths]

    def ours() -> torch.Tensor:
        shorter, options = (
            int(side / config["crop_pct"]),
            {key: config[key] for key in ("interpolation", "mean", "std")},
        )
        return torch.from_numpy(xk.vision.preprocess(images, side, fit="crop", shorter=shorter, **options))

    def theirs() -> torch.Tensor:
        return torch.stack([transform(image) for image in images])

    images = decoded()
    print(f"{int((ours() != theirs()).sum())} of {ours().numel():,} values differ from those of timm's transforms")
    for name, step in ("decoding", decoded), ("timm's transforms", theirs), ("xkern", ours):
        print(f"{name}: {min(timeit.repeat(step, number=1, repeat=50)) * 1e3:.2f} ms")
    with torch.inference_mode():
        shares, classes = model(ours()).softmax(1).max(1)
    for path, share, number in zip(paths, shares.tolist(), classes.tolist(), strict=True):
        print(f"{path.name}: {timm.data.ImageNetInfo().index_to_description(number)} ({share:.0%})")


if __name__ == "__main__":
    main()
