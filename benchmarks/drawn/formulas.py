"""Random formulas through `xkern.torch.fuse`, with and without sums and gradients."""

import functools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.case import Case, Peer, Run
from benchmarks.drawn import LONGEST_SIDE, SHORTEST_SIDE, spread
from benchmarks.measure import on_host

TYPES, _TYPE_SHARES = ("float32", "float64", "bfloat16", "float16"), (0.75, 0.1, 0.1, 0.05)
# Each step is finite for any operands. A condition reads an argument, since a rounding could change one that did not.
_UNARY = (
    "m.tanh({})", "m.sigmoid({})", "m.silu({})", "m.gelu({})", "m.relu({})", "m.softplus({})", "m.sin({})", "m.erf({})",
    "m.exp(-abs({}))", "m.log(abs({}) + 1)", "m.sqrt({} ** 2 + 0.01)", "(abs({}) + 0.1) ** 1.3", "abs({})",
    "({} ** 2)", "(0.7 * {})", "(1 - {})", "m.clip({}, -0.9, 1.1)",
)  # fmt: skip
_BINARY = (
    *["({} + {})", "({} - {})", "({} * {})"] * 3,
    "({} / (abs({}) + 0.5))", "m.maximum({}, {})", "m.where(a > 0, {}, {})",
)  # fmt: skip
_NAMES = "abcd"
_COMPARED = 1000  # elements of each result. Among millions, some would lie on different sides of a kink


class Call(NamedTuple):
    formula: str  # of `m`, which has the functions, and of the arguments
    shapes: list[tuple[int, ...]]
    dtype: str
    is_channels_last: bool
    reduction: str  # "sum", "mean" or none
    axis: int | tuple[int, ...] | None
    has_gradients: bool


def _formula(rng: np.random.Generator, count: int) -> str:
    """Joins all the arguments, and some a second time, with 1 to 4 functions on the way."""
    terms = [*_NAMES[:count], *rng.choice([*_NAMES[:count]], rng.integers(3))]
    for is_unary in rng.permutation([True] * rng.integers(1, 5) + [False] * (len(terms) - 1)):
        operands = [terms.pop(rng.integers(len(terms))) for _ in range(1 if is_unary else 2)]
        step = rng.choice(_UNARY if is_unary else _BINARY) if len({*operands}) == len(operands) else "({} * {})"
        terms.append(step.format(*operands))
    return terms[0]


def draw_shapes(rng: np.random.Generator, count: int) -> list[tuple[int, ...]]:
    """Returns the shape of a matrix, of tokens or of feature maps, and some that broadcast to it."""
    height, width = (round(spread(rng, SHORTEST_SIDE, LONGEST_SIDE)) for _ in range(2))
    batch, channels = round(spread(rng, 1, 16)), round(spread(rng, 3, 128))
    side = max(round(math.sqrt(height * width / (batch * channels))), 2)
    shape, *broadcast = [
        [(height, width), (width,), (height, 1)],
        [(batch, tokens := -(-height // batch), width), (width,), (batch, tokens, 1), (batch, 1, width)],
        [(batch, channels, side, side), (channels, 1, 1), (batch, channels, 1, 1), (batch, 1, side, side)],
    ][rng.integers(3)]
    others = [*broadcast, broadcast[0], ()]
    return [shape, *[shape if rng.random() < 0.55 else others[rng.integers(len(others))] for _ in range(count - 1)]]


def draw(rng: np.random.Generator) -> Call:
    shapes = draw_shapes(rng, count := int(rng.integers(1, 5)))
    rank, reduction = len(shapes[0]), str(rng.choice(["", "sum", "mean"], p=[0.6, 0.2, 0.2]))
    axis = [None, None, None, -1, 0, tuple(range(1, rank))][rng.integers(6)]
    dtype, is_channels_last = str(rng.choice(TYPES, p=_TYPE_SHARES)), rank == 4 and rng.random() < 0.2
    has_gradients = rng.random() < 0.5
    dtype = "bfloat16" if dtype == "float16" and (reduction or has_gradients) else dtype  # its sums would overflow
    return Call(_formula(rng, count), shapes, dtype, is_channels_last, reduction, axis, has_gradients)


def _label(call: Call) -> str:
    shapes = " ".join("x".join(map(str, shape)) or "()" for shape in call.shapes)
    notes = [f"{call.reduction}({call.axis})"] * bool(call.reduction) + ["gradients"] * call.has_gradients
    notes += ["channels-last"] * call.is_channels_last
    return " ".join([call.dtype, shapes, *notes, call.formula.replace("m.", "")])


def _function(call: Call, functions: object, suffix: str = "") -> Callable[..., Any]:
    return eval(f"lambda {', '.join(_NAMES[: len(call.shapes)])}: ({call.formula}){suffix}", {"m": functions})


def _namesakes(plain: Any, activations: Any, **others: Any) -> types.SimpleNamespace:
    found = {name: getattr(plain, name) for name in "tanh sin exp log sqrt clip maximum where".split()}
    found |= {name: getattr(activations, name) for name in "sigmoid silu gelu relu softplus".split()}
    return types.SimpleNamespace(**found | others)


def _sample(results: Sequence[Any]) -> np.ndarray:
    flat = [(on_host(each) if hasattr(each, "detach") else np.asarray(each)).ravel() for each in results]
    return np.concatenate([each[:: -(-each.size // _COMPARED)].astype(np.float32) for each in flat])


def _in_jax(call: Call, suffix: str, arrays: Sequence[np.ndarray], upstream: np.ndarray) -> Run:
    import jax

    jax.config.update("jax_enable_x64", True)
    gelu = functools.partial(jax.nn.gelu, approximate=False)
    function = _function(call, _namesakes(jax.numpy, jax.nn, gelu=gelu, erf=jax.lax.erf), suffix)

    @jax.jit
    def step(seed: Any, *inputs: Any) -> tuple[Any, ...]:
        result, pull_back = jax.vjp(function, *inputs)
        return result, *(pull_back(seed) if call.has_gradients else ())

    def run() -> tuple[Any, ...]:
        results = step(*given)
        results[-1].block_until_ready()
        return results

    given = [jax.numpy.asarray(each) for each in (upstream, *arrays)]
    return run


def case(rng: np.random.Generator) -> tuple[str, Case]:
    import xkern.torch as xt

    call, torch = draw(rng), peers.torch()
    arrays = [rng.standard_normal(shape, np.float32).astype(call.dtype) for shape in call.shapes]
    result_shape = np.empty(call.shapes[0], bool).any(call.axis).shape if call.reduction else call.shapes[0]
    upstream = np.asarray(rng.random(result_shape, np.float32)).astype(call.dtype)
    seed, *inputs = (
        each.contiguous(memory_format=torch.channels_last) if call.is_channels_last and each.ndim == 4 else each
        for each in map(peers.tensor, (upstream, *arrays))
    )
    inputs = [each.requires_grad_(call.has_gradients) for each in inputs]

    def on_tensors(function: Callable[..., Any]) -> Run:
        def step() -> tuple[Any, ...]:
            result = function(*inputs)
            return result, *torch.autograd.grad(result, inputs, seed)

        return step if call.has_gradients else lambda: (function(*inputs),)

    fused, suffix = xt.fuse(_function(call, xk.math)), f".{call.reduction}({call.axis})" * bool(call.reduction)
    eager = _function(call, _namesakes(torch, torch.nn.functional, sigmoid=torch.sigmoid, erf=torch.erf), suffix)
    # In 16 bits the others round after each step, and torch.compile rounds what it saves for the gradients, which moves
    # values across a kink. xkern is then checked against torch in float32.
    stepwise = _sample if call.dtype in ("float32", "float64") else None
    in_float32 = on_tensors(lambda *given: eager(*[each.float() for each in given]).to(seed.dtype))
    rivals = {
        "torch": lambda: Peer(on_tensors(eager), stepwise or (lambda _: _sample(in_float32()))),
        "compile": lambda: Peer(on_tensors(peers.compiled(eager)), stepwise if call.has_gradients else _sample),
        "JAX": lambda: Peer(_in_jax(call, suffix, arrays, upstream), stepwise),
    }

    run = on_tensors(functools.partial(getattr(fused, call.reduction), dim=call.axis) if call.reduction else fused)
    traffic, tolerance = sum(each.nbytes for each in (upstream, *arrays)), 1e-3 if stepwise else 3e-2
    return _label(call), Case(run, rivals, traffic, tolerance=tolerance, checked=lambda: _sample(run()))
