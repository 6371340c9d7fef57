"""Undistorts a batch of uint8 HWC frames with the one pair of maps that a camera's calibration gives."""

import numpy as np

import xkern as xk

SIZE = (640, 480)  # width, height
CAMERA = np.array([[500, 0, 319.5], [0, 500, 239.5], [0, 0, 1]])
DISTORTION = np.array([0.25, 0.05, 0, 0])  # OpenCV's k1, k2, p1 and p2: a pincushion


def calibration_maps() -> tuple[np.ndarray, np.ndarray]:
    """What `cv2.initUndistortRectifyMap(CAMERA, DISTORTION, None, CAMERA, SIZE, cv2.CV_32FC1)` returns."""
    focal, centre = CAMERA.diagonal()[:2, None, None], CAMERA[:2, 2, None, None]
    rays = (np.indices(SIZE[::-1])[::-1] - centre) / focal
    radius2 = (rays**2).sum(axis=0)
    map_x, map_y = (rays * (1 + DISTORTION[0] * radius2 + DISTORTION[1] * radius2**2) * focal + centre).astype(
        "float32"
    )
    return map_x, map_y


def undistort(frames: np.ndarray, map_x: np.ndarray, map_y: np.ndarray, device: str | None = None) -> np.ndarray:
    """`frames` is (N, H, W, 3). What the camera did not see is white."""
    return xk.remap(frames, (map_x, map_y), layout="NHWC", border="constant", border_value=255, device=device)


if __name__ == "__main__":
    video = np.random.default_rng(0).integers(0, 255, (8, SIZE[1], SIZE[0], 3), np.uint8)
    straight = undistort(video, *calibration_maps())
    print(f"{straight.shape} {straight.dtype}, {(straight == 255).all(axis=-1).mean():.0%} white")
