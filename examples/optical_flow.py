"""Recovers a sub-pixel optical flow by gradient descent on the difference between two frames."""

import numpy as np

import xkern as xk


def frames_and_flow(size: int = 64) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two CHW frames of a pattern of waves, and the (H, W, 2) flow at which the first shows what the second does."""
    y, x = np.indices((size, size))
    flow = 0.5 * np.stack([np.sin(y / 15) + 0.3, np.cos(x / 20) - 0.2], axis=-1)
    angles = np.linspace(0, np.pi, 6, endpoint=False)[:, None, None]

    def pattern(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.sin(0.3 * (x * np.cos(angles) + y * np.sin(angles)) + 7 * angles).astype("float32")

    return pattern(x, y), pattern(x + flow[..., 0], y + flow[..., 1]), flow


def recover_flow(first: np.ndarray, second: np.ndarray, steps: int = 200, device: str | None = None) -> np.ndarray:
    """Minimises half the squared difference, plus a little of the flow's roughness."""
    options = {"coordinates": "offset", "layout": "CHW", "device": device}
    flow = np.zeros((*first.shape[1:], 2), np.float32)
    for _ in range(steps):
        difference = xk.remap(first, flow, **options) - second
        gradient = xk.remap_backward_map(first, flow, difference, **options)
        around = np.pad(flow, [(1, 1), (1, 1), (0, 0)], mode="edge")
        roughness = 4 * flow - around[2:, 1:-1] - around[:-2, 1:-1] - around[1:-1, 2:] - around[1:-1, :-2]
        flow -= gradient + 0.1 * roughness
    return flow


if __name__ == "__main__":
    *frames, truth = frames_and_flow()
    error = np.linalg.norm(recover_flow(*frames) - truth, axis=-1)
    print(f"median error {np.median(error):.4f} pixels, of a flow of up to {np.abs(truth).max():.2f}")
