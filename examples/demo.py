"""Sends a photograph through every family of operators, and draws the results on one sheet."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import xkern as xk

PHOTOGRAPH = Path(__file__).parents[1] / "tests" / "data" / "astronaut.jpg"
PANEL, CAPTION, GAP = 384, 50, 12


def lens_map(height: int, width: int, strength: float, undo: bool = False) -> np.ndarray:
    """Where each pixel is read to add barrel distortion, or to remove it."""
    centre = np.array([width - 1, height - 1]) / 2
    offset = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1) - centre
    radius = np.hypot(offset[..., :1], offset[..., 1:]) / max(1, np.hypot(*centre))
    factor = 1 + strength * radius**2
    if undo:
        radii = np.linspace(0, 1, 1000)
        factor = np.interp(radius, radii * (1 + strength * radii**2), 1 / (1 + strength * radii**2))
    return (centre + offset * factor).astype(np.float32)


def focus_filters(height: int, width: int, side: int = 9) -> np.ndarray:
    """A Gaussian for each position and colour: sharp near the centre, and ever wider toward the corners."""
    y, x = np.meshgrid(np.linspace(-0.6, 1.4, height), np.linspace(-1, 1, width), indexing="ij")
    sigma = (0.2 + 5 * np.clip(np.hypot(x, y) - 0.35, 0, 1))[..., None, None]
    taps = np.arange(side) - side // 2
    filters = np.exp(-(taps[:, None] ** 2 + taps**2) / (2 * sigma**2))
    filters /= filters.sum(axis=(-2, -1), keepdims=True)
    return np.repeat(filters.astype(np.float32)[None, :, :, None, :, :, None], 3, axis=0)


def process(photo: np.ndarray, device: str = "cpu", repeats: int = 8) -> list[tuple[str, str, np.ndarray]]:
    """The panels: a title, a note, and an (H, W, 3) image in which 255 is white."""
    height, width = photo.shape[:2]
    panels = [("The photograph", f"{width} x {height}", photo)]

    def step(title: str, call: Callable[..., np.ndarray], white: float = 1) -> np.ndarray:
        print(f"{title:46}", end="", flush=True)
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            result = call(device=device)
            times.append(time.perf_counter() - start)
        print(f"{min(times) * 1e3:8.3f} ms   (first call: {times[0]:.2f} s)")
        shown = result if result.ndim == 3 else result[0].transpose(1, 2, 0) * (255 / white)
        panels.append((title, f"{min(times) * 1e3:.2f} ms", shown))
        return result

    bend, unbend = lens_map(height, width, 0.35), lens_map(height, width, 0.35, undo=True)
    bent = step("remap: through a wide-angle lens", partial(xk.remap, photo, bend, border="constant", layout="HWC"))
    straight = step("remap: undistorted, cubic", partial(xk.remap, bent, unbend, interpolation="cubic", layout="HWC"))

    shrink, to_unit = min(1, 256 / max(height, width)), [xk.post.eltwise("linear", 1 / 255)]
    options = {"layout": "HWC", "out_layout": "NCHW", "out_dtype": "float32", "post_ops": to_unit}
    x = step(
        "resample: antialiased, to float NCHW", partial(xk.resample, straight, scale=shrink, antialias=True, **options)
    )
    step("lrn: local contrast", partial(xk.lrn, x, 15, alpha=1, beta=0.5, k=0.01, mode="within"), white=1.7)
    filters = focus_filters(*x.shape[2:])
    step("group_local: a blur for each position", partial(xk.group_local, x, filters, padding=4))
    gammas = np.array([0.55, 0.9, 1.6], np.float32).reshape(3, 1, 1)
    step("elemwise: pow, a gamma per channel", partial(xk.binary.pow, x, gammas))
    ones = np.ones((1, 3, height, width), np.float32)
    step("remap's gradient: pixels' weights", partial(xk.remap_backward_data, unbend, ones, ones.shape), white=2.2)
    return panels


def draw(panels: list[tuple[str, str, np.ndarray]], columns: int = 4) -> Image.Image:
    cell = PANEL + GAP, PANEL + CAPTION + GAP
    sheet = Image.new("RGB", (GAP + columns * cell[0], GAP + -(-len(panels) // columns) * cell[1]), "white")
    pen = ImageDraw.Draw(sheet)
    for i, (title, note, image) in enumerate(panels):
        left, top = GAP + i % columns * cell[0], GAP + i // columns * cell[1]
        size = [max(1, side * PANEL // max(image.shape[:2])) for side in image.shape[:2]]
        shown = xk.resample(image, size, antialias=True, layout="HWC", out_dtype="uint8")
        sheet.paste(Image.fromarray(shown), (left, top + CAPTION))
        pen.text((left, top), title, "black", ImageFont.load_default(19))
        pen.text((left, top + 25), note, "dimgray", ImageFont.load_default(15))
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, default=PHOTOGRAPH)
    parser.add_argument("--output", type=Path, default=Path("demo.png"))
    parser.add_argument("--device", default="cpu", help="or cuda, whose times then include the copies each way")
    arguments = parser.parse_args()
    try:
        image = ImageOps.exif_transpose(Image.open(arguments.image))
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        photo = np.asarray(image.convert("RGB"))
    except OSError as error:
        parser.error(f"cannot read {arguments.image} as an image: {error}")
    print(f"{xk.get_num_threads()} CPU threads. A kernel's first call compiles it, or loads it from the cache.")
    draw(process(photo, arguments.device)).save(arguments.output)
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
