"""What is particular to the filters in `xkern.torch`, and the example that trains through them."""

import pytest

torch = pytest.importorskip("torch")
xt = pytest.importorskip("xkern.torch")


def test_sigmas_and_weights_may_be_tensors_but_have_no_gradient():
    x = torch.rand(6, 7)
    assert xt.gaussian(x, torch.tensor(1.5)).equal(xt.gaussian(x, 1.5))
    assert xt.gaussian(x, torch.tensor([1.5, 0.5])).equal(xt.gaussian(x, [1.5, 0.5]))
    assert xt.correlate(x, [torch.tensor([1.0, 2.0]), None]).equal(xt.correlate(x, [[1, 2], None]))
    with pytest.raises(TypeError, match="^gaussian: sigma has no derivative"):
        xt.gaussian(x, torch.tensor(1.5, requires_grad=True))
    with pytest.raises(TypeError, match="^correlate: weights have no derivative"):
        xt.correlate(x, [torch.ones(3, requires_grad=True), None])
    with pytest.raises(NotImplementedError, match="^box_filter: nodata and alpha have no derivative"):
        xt.box_filter(x.requires_grad_(), 3, nodata=0).sum().backward()


def test_example_register_volumes():
    from examples.register_volumes import TORCH, XKERN, phantoms, register

    moving, labels, fixed, fixed_labels = phantoms(32)
    flow = register(XKERN, moving, fixed, 25)
    carried = XKERN.move_labels(labels, flow)
    assert (carried != fixed_labels).sum() < (labels != fixed_labels).sum() / 2
    assert (TORCH.move_labels(labels, flow) == carried).float().mean() > 0.999
    assert (TORCH.move_labels(labels, register(TORCH, moving, fixed, 25)) == carried).float().mean() > 0.97
