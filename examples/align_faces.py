"""Cuts aligned, normalised faces from a frame in one call, and pools regions of feature maps as RoIAlign does."""

import numpy as np

import xkern as xk

SIZE = (112, 112)
# Where the eyes, the tip of the nose and the corners of the mouth are to lie in a face of that size, as (x, y).
TEMPLATE = np.array([[38, 52], [74, 52], [56, 72], [42, 92], [70, 92]], float)


def similarities(landmarks: np.ndarray) -> np.ndarray:
    """For (K, 5, 2) landmarks, the (K, 2, 3) matrices that turn, scale and shift the template nearest to them."""
    template, found = TEMPLATE @ (1, 1j), landmarks @ (1, 1j)  # as complex numbers, for which turning is a product
    centred = template - template.mean()
    factor = found @ centred.conj() / (centred @ centred.conj())
    columns = np.stack([factor, 1j * factor, found.mean(axis=1) - factor * template.mean()], axis=1)
    return np.stack([columns.real, columns.imag], axis=1)


def aligned_faces(frame: np.ndarray, landmarks: np.ndarray, device: str | None = None) -> np.ndarray:
    """From a uint8 (H, W, 3) frame, a float32 (K, 3, 112, 112) batch with values from -1 to 1."""
    return xk.warp(
        frame,
        similarities(landmarks),
        SIZE,
        samples=2,  # a large face shrinks
        layout="HWC",
        out_layout="NCHW",
        out_dtype="float32",
        post_ops=[xk.post.normalize(127.5, 127.5)],
        device=device,
    )


def roi_align(
    features: np.ndarray, boxes: np.ndarray, images: np.ndarray, side: int = 7, device: str | None = None
) -> np.ndarray:
    """Pools (left, top, right, bottom) boxes, in edges of pixels, from those `images` of (N, C, H, W) features."""
    steps = (boxes[:, 2:] - boxes[:, :2]) / side
    matrices = np.dstack([steps[:, :, None] * np.eye(2), boxes[:, :2] + steps / 2 - 0.5])
    return xk.warp(features, matrices, (side, side), index=images, samples=2, border="replicate", device=device)


def scene(count: int = 6) -> tuple[np.ndarray, np.ndarray]:
    """A dark frame with a bright spot on each landmark of some faces, and those landmarks."""
    rng = np.random.default_rng(0)
    poses = rng.uniform(0.8, 1.6, count) * np.exp(1j * rng.uniform(-0.6, 0.6, count))
    points = poses[:, None] * (TEMPLATE @ (1, 1j) - (56 + 72j)) + (100 + 200 * np.arange(count) + 120j)[:, None]
    y, x = np.indices((240, 200 * count))
    glow = np.exp(-((abs((x + 1j * y)[..., None] - points.ravel()).min(axis=-1) / 4) ** 2))
    return (glow[..., None] * (255, 220, 180)).astype(np.uint8), np.stack([points.real, points.imag], axis=-1)


if __name__ == "__main__":
    faces = aligned_faces(*scene())
    columns, rows = TEMPLATE.astype(int).T
    print(
        f"{faces.shape} {faces.dtype}; at the template's points, red is at least {faces[:, 0, rows, columns].min():.2f}"
    )
    eyes = roi_align(faces, np.array([[30.0, 44, 82, 60]] * 2), np.array([0, 5]))
    print(f"{eyes.shape}; the eyes of two faces differ by at most {abs(eyes[0] - eyes[1]).max():.2f}")
