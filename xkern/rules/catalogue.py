"""Which rules each primitive has, for a framework that needs to know nothing else of them."""

from typing import Any

from xkern.ops import elemwise, filters, fused_primitives, group_local, lrn, remap, resample, sums, warp
from xkern.rules import formulas, sampling_passes
from xkern.rules import group_local as group_local_rules
from xkern.rules import lrn as lrn_rules
from xkern.rules.operators import Framework, Operator
from xkern.rules.sampling import Maps, Matrices
from xkern.rules.separable import Separable

_RULES: dict[type, type] = {
    resample.Resample: Separable,
    filters.Gaussian: Separable,
    filters.BoxFilter: Separable,
    filters.Correlate: Separable,
    lrn.Lrn: lrn_rules.Forward,
    lrn.LrnBackward: lrn_rules.Backward,
    group_local.GroupLocal: group_local_rules.Forward,
    group_local.GroupLocalBackwardData: group_local_rules.BackwardData,
    group_local.GroupLocalBackwardWeight: group_local_rules.BackwardWeight,
    elemwise.Elemwise: formulas.Elemwise,
    fused_primitives.Fuse: formulas.Fuse,
    fused_primitives.FuseSum: formulas.FuseSum,
    fused_primitives.FuseMean: formulas.FuseSum,
    sums.Sums: formulas.Sums,
}
_PASSES = sampling_passes.Forward, sampling_passes.BackwardData, sampling_passes.BackwardPositions


def make_operators(framework: Framework, calling: type) -> None:
    """Fills in `framework.operators`. `calling` is the subclass of `Operator` that says how the framework calls one."""

    def make(primitive: type, rules: type, **attributes: object) -> Operator[Any]:
        return type(primitive.__name__, (calling, rules), attributes)(primitive)

    for pair in _RULES.items():
        make(*pair)
    maps: Maps[Operator[Any]] = Maps(framework)
    for family, primitives in (
        (maps, (remap.Remap, remap.RemapBackwardData, remap.RemapBackwardMap)),
        (Matrices(framework, maps), (warp.Warp, warp.WarpBackwardData, warp.WarpBackwardMatrix)),
    ):
        passes = [make(*pair, family=family) for pair in zip(primitives, _PASSES, strict=True)]
        family.forward, family.backward_data, family.backward_positions = passes
