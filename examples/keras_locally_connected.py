"""Runs the weights of a Keras 2 `LocallyConnected2D` layer, which Keras 3 no longer has.

`kernel, bias = layer.get_weights()` gives the arrays, for the default `implementation=1`.
"""

import numpy as np

import xkern as xk


def load(
    kernel: np.ndarray, bias: np.ndarray, kernel_size: tuple[int, int], data_format: str
) -> tuple[np.ndarray, ...]:
    """xkern's weight and bias. They are made dense here, once, so that no call has to copy them."""
    height, width, filters = bias.shape
    if data_format == "channels_last":
        weight = kernel.reshape(1, height, width, *kernel_size, -1, filters).transpose(0, 1, 2, 5, 3, 4, 6)
        bias = bias.transpose(2, 0, 1)
    else:
        weight = kernel.reshape(1, height, width, -1, *kernel_size, filters)
        bias = bias.reshape(filters, height, width)  # Keras itself reshapes it, and does not transpose it
    return np.ascontiguousarray(weight), np.ascontiguousarray(bias)


def apply(
    images: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    strides: tuple[int, int],
    data_format: str,
    device: str | None = None,
) -> np.ndarray:
    """The layer's output before its activation, in the layout of `images`."""
    if data_format == "channels_first":
        return xk.group_local(images, weight, bias=bias, stride=strides, device=device)
    result = xk.group_local(images.transpose(0, 3, 1, 2), weight, bias=bias, stride=strides, device=device)
    return result.transpose(0, 2, 3, 1)


def main() -> None:
    rng = np.random.default_rng(0)
    images = rng.standard_normal((8, 32, 32, 3), np.float32)
    # Stand-ins for the weights of LocallyConnected2D(filters=16, kernel_size=3, strides=2).
    kernel, bias = rng.standard_normal((15 * 15, 3 * 3 * 3, 16), np.float32), rng.random((15, 15, 16), np.float32)
    result = apply(images, *load(kernel, bias, (3, 3), "channels_last"), (2, 2), "channels_last")
    by_formula = images[:, 2:5, 4:7].reshape(8, -1) @ kernel[1 * 15 + 2] + bias[1, 2]
    print(f"output {result.shape}; at (1, 2) it is within {abs(result[:, 1, 2] - by_formula).max():.0e} of the formula")


if __name__ == "__main__":
    main()
