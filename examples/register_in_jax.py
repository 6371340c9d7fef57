"""Registers two volumes in JAX, by a matrix and by a flow, and times a step beside `jax.scipy.ndimage`."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates

import xkern as xk
import xkern.jax as xj

CONTROL_POINTS = 8


class Library(NamedTuple):
    """The steps, on volumes of (D, H, W). Positions are (x, y, z), and count voxels."""

    by_matrix: Callable[[Array, Array], Array]
    by_grid: Callable[[Array, Array], Array]  # of displacements, (n, n, n, 3), which is enlarged to the volume's size
    error: Callable[[Array, Array], Array]


XKERN = Library(
    by_matrix=lambda volume, matrix: xj.warp(volume, matrix, border="replicate"),
    by_grid=lambda volume, grid: xj.remap(volume, xj.resample(grid, volume.shape, layout="DHWC"), coordinates="offset"),
    error=xj.fuse(lambda a, b: (a - b) ** 2).mean,
)


def _by_matrix(volume: Array, matrix: Array) -> Array:
    z, y, x = jnp.indices(volume.shape, jnp.float32, sparse=True)
    positions = [row[0] * x + row[1] * y + row[2] * z + row[3] for row in matrix[::-1]]
    return map_coordinates(volume, positions, order=1, mode="nearest")


def _by_grid(volume: Array, grid: Array) -> Array:
    flow = jax.image.resize(jnp.moveaxis(grid, -1, 0), (3, *volume.shape), "linear")
    positions = [own + moved for own, moved in zip(jnp.indices(volume.shape, sparse=True), flow[::-1], strict=True)]
    return map_coordinates(volume, positions, order=1, mode="nearest")


JAX = Library(_by_matrix, _by_grid, error=lambda a, b: jnp.mean((a - b) ** 2))


def phantoms(side: int) -> tuple[Array, Array]:
    """Returns a volume of blobs, and a copy that is turned and bent a little."""
    rng, size = np.random.default_rng(0), (side,) * 3
    volume = xk.resample(rng.random((7, 7, 7), np.float32), size, interpolation="cubic")
    flow = xk.resample(rng.normal(0, side / 50, (4, 4, 4, 3)), size, interpolation="bspline", layout="DHWC")
    turned = xk.warp(volume, [[1, 0.04, 0, 0], [-0.04, 1, 0, side / 30], [0, 0, 1, 0]], border="replicate")
    return jnp.asarray(volume), jnp.asarray(xk.remap(turned, flow, coordinates="offset"))


def make_step(library: Library, model: str, side: int) -> tuple[Callable[..., tuple[Array, Array]], Array]:
    """Returns a jitted step of gradient descent, which gives the new parameters and the error, and the first ones."""
    if model == "matrix":
        move, start, rates = library.by_matrix, jnp.eye(3, 4), jnp.array([0.03, 0.03, 0.03, 0.03 * side**2])
    else:
        move, start, rates = library.by_grid, jnp.zeros((*[CONTROL_POINTS] * 3, 3)), jnp.array(10.0 * side**2)

    @jax.jit
    def step(parameters: Array, moving: Array, fixed: Array) -> tuple[Array, Array]:
        error, gradient = jax.value_and_grad(lambda each: library.error(move(moving, each), fixed))(parameters)
        return parameters - rates * gradient, error

    return step, start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=96)
    parser.add_argument("--steps", type=int, default=40)
    arguments = parser.parse_args()
    moving, fixed = phantoms(arguments.side)
    print(f"At the start, the error is {JAX.error(moving, fixed):.2e}")
    for model in "matrix", "grid":
        for name, library in ("xkern", XKERN), ("JAX", JAX):
            (step, parameters), seconds = make_step(library, model, arguments.side), []
            for _ in range(arguments.steps):
                start = time.perf_counter()
                parameters, error = jax.block_until_ready(step(parameters, moving, fixed))
                seconds.append(time.perf_counter() - start)
            print(f"By a {model}, {name}: {1e3 * statistics.median(seconds):.2f} ms a step, to an error of {error:.2e}")


if __name__ == "__main__":
    main()
