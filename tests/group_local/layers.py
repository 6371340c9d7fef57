"""Group-local layers to test, and their three passes through xkern and through the reference."""

from typing import NamedTuple

import numpy as np

import xkern as xk
from tests.group_local import reference
from tests.support.compare import assert_same_bits
from tests.support.data import random


class Layer(NamedTuple):
    batch: int = 2
    inputs: int = 2  # channels per group
    outputs: int = 3
    size: tuple = (4, 5)
    taps: int | tuple = 3
    stride: int | tuple = 1
    padding: int | tuple = 0
    dilation: int | tuple = 1
    groups: int = 1
    dtype: object = "float32"

    @property
    def options(self):
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}

    def shapes(self):
        """Of the source, the weight, the bias and the output's gradient."""
        src = (self.batch, self.groups * self.inputs, *self.size)
        channels = self.groups * self.outputs
        weight = xk.group_local_weight_shape(src, channels, self.taps, groups=self.groups, **self.options)
        image = (channels, *weight[1 : 1 + len(self.size)])
        return src, weight, image, (self.batch, *image)

    def random(self, rng):
        return [random(rng, shape, self.dtype) for shape in self.shapes()]

    def whole_numbers(self, rng):
        """Every sum of their products is exact in float32, so the result does not depend on the order."""
        return [rng.integers(-9, 10, shape).astype(self.dtype) for shape in self.shapes()]

    def passes(self, x, w, bias, dy, device="cpu"):
        return [
            xk.group_local(x, w, bias=bias, **self.options, device=device),
            xk.group_local_backward_data(w, dy, x.shape, **self.options, device=device),
            xk.group_local_backward_weight(x, dy, w.shape, **self.options, device=device),
        ]

    def expected(self, x, w, bias, dy):
        with np.errstate(invalid="ignore"):
            return [
                reference.forward(x, w, bias, **self.options),
                reference.backward_data(w, dy, x.shape, **self.options),
                reference.backward_weight(x, dy, w.shape, **self.options),
            ]

    def check(self, arrays, device="cpu"):
        """For arrays whose sums are exact."""
        for got, expected in zip(self.passes(*arrays, device), self.expected(*arrays), strict=True):
            assert_same_bits(got, (expected + 0.0).astype(self.dtype))

    def __str__(self):
        changed = {name: value for name, value in self._asdict().items() if value is not self._field_defaults[name]}
        return "-".join(f"{name}={value}" for name, value in changed.items()).replace(" ", "")


def assert_all_same_bits(results, others):
    for got, expected in zip(results, others, strict=True):
        assert_same_bits(got, expected)


def random_geometry(rng, layer):
    """`layer` with 1 to 3 axes of any size, filter, stride, padding and dilation."""
    rank = int(rng.integers(1, 4))
    while True:
        choices = [1, 2, 3, 5, 9, 17][: 9 - 2 * rank], [1, 2, 3, 4], [1, 1, 2, 3, 7], [0, 0, 1, 2, 5], [1, 1, 2, 6]
        size, taps, stride, padding, dilation = (tuple(rng.choice(each, rank).tolist()) for each in choices)
        found = layer._replace(size=size, taps=taps, stride=stride, padding=padding, dilation=dilation)
        if all(n + 2 * p > (f - 1) * d for n, p, f, d in zip(size, padding, taps, dilation, strict=True)):
            if np.prod(found.shapes()[1]) <= 400 * layer.groups * layer.inputs * layer.outputs:
                return found
