"""xkern.jax under JAX's transformations, beside the plain functions and torch's adapter."""

import functools
import inspect
import pickle
import types

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import bfloat16, random
from tests.support.process import python

jax = pytest.importorskip("jax")
jnp, xj = pytest.importorskip("jax.numpy"), pytest.importorskip("xkern.jax")
check_grads = pytest.importorskip("jax.test_util").check_grads
torch, torch_samples = pytest.importorskip("torch"), pytest.importorskip("tests.adapters.torch_samples")

pytestmark = [pytest.mark.more, pytest.mark.filterwarnings("error::UserWarning")]

LOSSES = xk.fuse(lambda x, y: (xk.math.sqrt((x - y) ** 2 + 0.5), x * xk.math.tanh(y)))
SAMPLES = {
    **torch_samples.SAMPLES,
    "warp-projective": (
        lambda m, x, matrix: m.warp(x, matrix / 16 + _identity(m), layout="HWC", border="reflect"),
        [(4, 5, 3), (2, 3, 3)],
    ),
    "sum": (lambda m, x, y: sum(m.fuse(LOSSES).sum(x, y)), [(3, 4, 5), (4, 1)]),
    "mean": (
        lambda m, x, y: m.fuse(LOSSES).mean(x, y, **{"dim" if _is_torch(m) else "axis": (0, 2)})[0],
        [(3, 4, 5), (5,)],
    ),
}
every_sample = pytest.mark.parametrize("name", SAMPLES)


def _is_torch(module):
    return module.__name__ == "xkern.torch"


def _identity(module):
    return torch.eye(3) if _is_torch(module) else np.eye(3, dtype=np.float32)


def _sample(name, rng, dtype=np.float32):
    function, shapes = SAMPLES[name]
    # On a grid of 2⁻¹², the samples' own arithmetic is exact however XLA fuses it.
    return functools.partial(function, xj), [
        ((x * 4096).round() / 4096).astype(dtype) for x in map(rng.standard_normal, shapes)
    ]


def _step(function):
    def step(*inputs):
        y, pull_back = jax.vjp(function, *inputs)
        return y, *pull_back((jnp.arange(y.size) % 7 - 3).astype(y.dtype).reshape(y.shape))

    return step


def _assert_all_same(got, expected):
    for pair in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert_same_bits(*map(np.asarray, pair))


@every_sample
def test_results_and_gradients_have_the_same_bits_everywhere(name, rng):
    function, inputs = _sample(name, rng)
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    expected = [x.detach() for x in torch_samples.step(functools.partial(SAMPLES[name][0], torch_samples.xt), tensors)]
    assert isinstance(got := function(*map(jnp.asarray, inputs)), jax.Array)
    _assert_all_same(got, SAMPLES[name][0](xk, *inputs))
    for step in _step(function), jax.jit(_step(function)), _step(jax.jit(jax.checkpoint(function))):
        _assert_all_same(step(*inputs), expected)


@every_sample
def test_both_modes_to_second_order(name, rng):
    with jax.enable_x64(True):
        function, inputs = _sample(name, rng, np.float64)
        check_grads(jax.jit(function), [x + 1e-5 for x in inputs], 2, eps=1e-7)


@pytest.mark.parametrize("name", ["lrn", "remap-index", "warp-projective"])
def test_forward_mode_in_float32_is_the_transpose_of_backward_mode(name, rng):
    function, inputs = _sample(name, rng)
    tangents = [random(rng, x.shape) for x in inputs]

    @jax.jit
    def both(inputs, tangents):
        y, moved = jax.jvp(function, inputs, tangents)
        return jnp.vdot(moved, y), sum(map(jnp.vdot, jax.vjp(function, *inputs)[1](y), tangents))

    assert_close(*map(np.asarray, both(inputs, tangents)), 1e-4, 1e-4)


@every_sample
def test_vmap_is_one_call_with_the_results_of_a_loop(name, rng):
    function, inputs = _sample(name, rng)
    others = _sample(name, rng)[1]
    for mapped in {(len(inputs) - 1,), tuple(range(len(inputs)))}:
        second = [others[i] if i in mapped else x for i, x in enumerate(inputs)]
        stacked = [
            np.stack([x, y], -1) if i in mapped else x for i, (x, y) in enumerate(zip(inputs, second, strict=True))
        ]
        axes = [-1 if i in mapped else None for i in range(len(inputs))]
        got = jax.jit(jax.vmap(_step(function), axes))(*stacked)
        expected = [np.stack(pair) for pair in zip(_step(function)(*inputs), _step(function)(*second), strict=True)]
        _assert_all_same(got[0], expected[0])
        for pair in zip(got[1:], expected[1:], strict=True):  # a shared argument's sum may have another order
            assert_close(*map(np.asarray, pair), 1e-5, 1e-5)
        assert str(jax.make_jaxpr(jax.vmap(function, axes))(*stacked)).count("xkern[") == 1


def test_compositions(rng):
    x, matrices = random(rng, (3, 2, 6, 7)), np.eye(2, 3, dtype="f4") + random(rng, (4, 2, 3)) / 8
    energy = xj.fuse(lambda x, y: xk.math.hypot(x - y, 0.1))

    def step(image, matrix):
        moved = xj.gaussian(xj.warp(image, matrix, layout="CHW", interpolation="cubic"), 0.7, layout="CHW")
        return moved, energy.mean(moved, image)

    def scanned(matrices, image):
        return jax.lax.scan(jax.checkpoint(step), image, matrices)[1].sum()

    def looped(matrices, image):
        return sum([(pair := step(image, each), image := pair[0])[0][1] for each in matrices])

    expected = sum(jax.grad(looped)(matrices, image) for image in x)
    inner = jax.jit(jax.vmap(jax.grad(scanned), (None, 0)))(matrices, x).sum(0)
    outer = jax.jit(jax.grad(lambda each: jax.vmap(scanned, (None, 0))(each, x).sum()))(matrices)
    forward = jax.jit(jax.jacfwd(lambda each: jax.lax.map(functools.partial(scanned, each), x).sum()))(matrices)
    for got in inner, outer, forward:
        assert_close(np.asarray(got), np.asarray(expected), 1e-4, 1e-4)
    orders = (jax.jacfwd, jax.jacrev), (jax.jacrev, jax.jacfwd), (jax.jacrev, jax.jacrev)
    first, *others = [np.asarray(jax.jit(a(b(scanned)))(matrices[:1], x[0])) for a, b in orders]
    assert_close(np.stack(others), np.stack([first, first]), 1e-3, 1e-3)


@pytest.mark.parametrize("model", ["matrix", "grid"])
def test_the_example_takes_the_steps_that_jax_does(model):
    from examples.register_in_jax import JAX, XKERN, make_step, phantoms

    volumes, (ours, start), (theirs, _) = phantoms(12), make_step(XKERN, model, 12), make_step(JAX, model, 12)
    for got, expected in zip(ours(start + 0.013, *volumes), theirs(start + 0.013, *volumes), strict=True):
        assert_close(np.asarray(got), np.asarray(expected), 1e-4, 1e-5)


def test_a_linear_operator_has_a_transpose(rng):
    x, g = random(rng, (6, 7)), random(rng, (4, 9))
    _assert_all_same(jax.linear_transpose(lambda x: xj.resample(x, (4, 9)), x)(g), xk.resample_backward(g, x.shape))

    def damped(x):
        return x + xj.gaussian(x, 1.0)

    assert_close(np.asarray(damped(jax.scipy.sparse.linalg.cg(damped, x)[0])), x, 1e-4, 1e-4)
    with pytest.raises(TypeError, match="not linear"):
        jax.linear_transpose(lambda x: xj.lrn(x), x)(x)


def test_a_tangent_under_vmap_is_still_transposed(rng):
    x, matrices = random(rng, (2, 5, 6)), np.eye(2, 3, dtype="f4") + random(rng, (3, 2, 3)) / 8
    plain = functools.partial(xj.warp, layout="HW")
    custom = jax.custom_jvp(plain)
    custom.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        got, expected = (
            jax.jit(_step(jax.vmap(jax.vmap(each, (None, 0)), (0, None))))(x, matrices) for each in (custom, plain)
        )
    for pair in zip(got, expected, strict=True):
        assert_close(*map(np.asarray, pair), 1e-5, 1e-4)


def test_only_what_the_gradient_reads_is_kept(rng):
    x, flow = random(rng, (1, 3, 8, 8)), random(rng, (1, 5, 5, 2))
    assert jax.tree.leaves(jax.vjp(lambda x: xj.resample(x, (4, 4)), x)[1]) == []
    assert [each.shape for each in jax.tree.leaves(jax.vjp(lambda x: xj.remap(x, flow), x)[1])] == [flow.shape]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.uint8], ids=str)
def test_a_number_stays_one_through_jit(dtype):
    x, scale = np.array([1, 3, 200], dtype), xj.fuse(lambda x, n: x * n + 1)
    expected = scale.fused(x, 3)
    _assert_all_same(
        [scale(x, 3), jax.jit(scale)(x, 3), jax.vmap(scale, (None, 0))(x, jnp.full(1, 3))[0]], [expected] * 3
    )
    assert jax.jit(jax.grad(lambda n: scale.sum(x, n, out_dtype="float32")))(0.5) == 204


def test_types(rng):
    levels, tiny = np.uint8([[0, 7, 255]]), np.float32([1e-40])
    ratio, mixed = xk.fuse(lambda x: x / 255), xj.fuse(lambda x: (x > 0, x * 2))
    for wrap in (lambda function: function), jax.jit:
        _assert_all_same(wrap(xj.fuse(ratio))(levels), np.float32(ratio(levels)))
        with jax.enable_x64(True):
            _assert_all_same(wrap(xj.fuse(ratio))(levels), ratio(levels))
        _assert_all_same(wrap(lambda x: xj.resample(x, (2, 5)))(levels), xk.resample(levels, (2, 5)))
        _assert_all_same(wrap(mixed)(tiny), (np.array([True]), tiny * 2))  # XLA would flush it to zero
        assert wrap(lambda x: xj.gaussian(x, (1, 1)))(jnp.ones((0, 2, 3, 4))).shape == (0, 2, 3, 4)
    _assert_all_same(jax.grad(lambda x: mixed(x)[0] * mixed(x)[1])(1.0), np.float32(2))
    x, at = random(rng, (1, 2, 4, 5), bfloat16), random(rng, (1, 3, 3, 2), "f2")
    _, for_x, for_at = jax.jit(_step(functools.partial(xj.remap, out_dtype=jnp.float32)))(x, at)
    assert (for_x.dtype, for_at.dtype) == (x.dtype, at.dtype)


def test_calls_that_differ_only_in_a_number_are_not_confused():
    x = jnp.ones(2, jnp.int8)
    found = jax.jit(lambda x: [xj.elemwise("mul", x, n) for n in (1, 1.0, 0.0, -0.0)])(x)
    _assert_all_same(found, [np.int8([1, 1]), *np.float32([[1, 1], [0, 0], [-0.0, -0.0]])])


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: xj.resample(x, (3, 3), nodata=0), NotImplementedError, "nodata and alpha have no derivative"),
        (lambda x: xj.warp(x, np.eye(3), nodata=0), NotImplementedError, "nodata and alpha have no derivative"),
        (lambda x: xj.elemwise("floor_div", x, 2), NotImplementedError, "step function"),
        (lambda x: xj.resample(x, (3, 3), out_dtype="uint8") * 1.0, TypeError, "uint8 has no derivative"),
        (lambda x: xj.gaussian(x, (x.sum(), 1)), TypeError, "gaussian: sigma must be known while JAX traces"),
        (lambda x: xj.correlate(x, [x[0, 0, 0], None]), TypeError, "weights must be known"),
        (lambda x: xj.lrn(x, alpha=x.sum()), TypeError, "alpha must be known"),
        (lambda x: xj.warp(x, np.eye(3), border_value=x.sum()), TypeError, "border_value must be known"),
        (lambda x: xj.resample(x, (3, 3), post_ops=[xk.post.eltwise("relu")]), ValueError, "post_ops have no"),
        (lambda x: xj.lrn(x, out=x), TypeError, "lrn: xkern.jax takes no out"),
        (lambda x: xj.remap(x, None), TypeError, "remap: map_xy must be an array"),
        (lambda x: xj.remap(x, x), ValueError, "remap: map_xy must have shape"),
        (lambda x: xj.elemwise("add", x * 1j, 1).real, TypeError, "complex64"),
    ],
)
def test_what_is_missing_raises(function, error, message):
    x = jnp.ones((1, 2, 4, 5))
    for transformed in jax.grad(lambda x: function(x).sum()), lambda x: jax.jvp(function, (x,), (x,)):
        for each in transformed, jax.jit(transformed):
            with pytest.raises(error, match=message):
                each(x)


def test_an_index_is_checked_when_the_call_runs():
    def pick(index):
        return xj.warp(jnp.ones((2, 1, 3, 3)), jnp.eye(3)[None], index=index)

    for function in pick, jax.jit(pick):
        with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="index must be at least 0 and below 2"):
            function(jnp.array([2])).block_until_ready()


def test_the_functions_look_like_their_namesakes():
    assert [*inspect.signature(xj.lrn).parameters] == [*inspect.signature(xk.lrn).parameters][:-2]
    assert jax.jit(xj.resample, static_argnames="size")(jnp.ones((2, 2)), size=(3, 4)).shape == (3, 4)
    resample, double = pickle.loads(pickle.dumps((xj.resample, xj.fuse(lambda x: 2 * x))))
    assert resample is xj.resample and xj.fuse(lambda x: double(x) + 1)(jnp.ones(())) == 3


def test_several_devices_and_no_torch():
    script = """
import sys, jax, jax.numpy as jnp, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
import xkern.jax as xj
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

product, w = xj.fuse(lambda x, w: x * w), jnp.ones(2)
for kind in AxisType.Auto, AxisType.Explicit:
    mesh = jax.make_mesh((2,), ("n",), (kind,))
    local = jax.shard_map(product, mesh=mesh, in_specs=(P("n"), P()), out_specs=P("n"))
    with jax.set_mesh(mesh):
        x = jax.device_put(jnp.arange(8.0).reshape(4, 2), NamedSharding(mesh, P("n")))
        for function in product, jax.jit(product), local, jax.jit(local):
            y, (for_x, for_w) = function(x, w) + x, jax.grad(lambda x, w: (function(x, w) ** 2).sum(), (0, 1))(x, w)
            assert (y == 2 * x).all() and (for_x == 2 * x).all() and for_w.tolist() == [112, 168]
assert product(jax.device_put(w, jax.devices()[1]), 2).device == jax.devices()[1]
assert "torch" not in sys.modules
"""
    python(script)


@pytest.mark.hardware
def test_the_callback_for_gpus_writes_on_the_given_stream(rng):
    """CuPy's arrays stand in for XLA's buffers, so this needs no JAX that was built for CUDA."""
    cupy, x = pytest.importorskip("cupy"), random(rng, (5, 6))
    call = jax.make_jaxpr(lambda x: xj.fuse(lambda x, n: x * n)(x, jnp.asarray(3.0)))(x).eqns[-1].params["call"]
    stream, out = cupy.cuda.Stream(non_blocking=True), cupy.empty(x.shape, x.dtype)
    with stream:
        inputs = cupy.asarray(x), cupy.asarray(np.float32(3))
    call.on_cuda(types.SimpleNamespace(stream=stream.ptr), [out], *inputs)
    stream.synchronize()
    assert_same_bits(out.get(), x * 3)
