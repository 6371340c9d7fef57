"""The types of the public functions' arguments. At run time, option strings may also have any letter case."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, SupportsFloat, SupportsIndex, TypeAlias, TypeVar

from numpy.typing import NDArray


class Array(Protocol):
    """One of NumPy, CuPy, torch or Dask."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...


class _PillowImage(Protocol):
    def getbands(self) -> Any: ...


if TYPE_CHECKING:
    import typing_extensions

    ArrayT = typing_extensions.TypeVar("ArrayT", bound=Array, default=NDArray[Any])
else:
    ArrayT = TypeVar("ArrayT", bound=Array)

# A result is the kind of array that the first input is, and NumPy's for these.
Plain: TypeAlias = Sequence[Any] | float | _PillowImage
ArrayLike: TypeAlias = Array | Plain
Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | NDArray[Any]
Reals: TypeAlias = SupportsFloat | Sequence[SupportsFloat] | NDArray[Any]


class _TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


Device: TypeAlias = str | _TorchDevice | None

Mode: TypeAlias = Literal[
    "add", "sub", "mul", "max", "min", "lt", "leq", "eq", "floor_div", "mod", "abs_grad", "switch_gt0", "sigmoid_grad",
    "tanh_grad", "fuse_add_relu", "shl", "shr", "rmulh", "true_div", "pow", "atan2", "log_sum_exp", "fuse_add_sigmoid",
    "fuse_add_tanh", "fuse_add_h_swish", "fast_tanh_grad", "h_swish_grad", "silu_grad", "gelu_grad",
]  # fmt: skip
LayoutName: TypeAlias = Literal[
    "W", "CW", "WC", "NW", "NCW", "NWC", "HW", "CHW", "HWC", "NHW", "NCHW", "NHWC",
    "DHW", "CDHW", "DHWC", "NDHW", "NCDHW", "NDHWC", "NC", "NHWCD4", "nChw8c", "nChw16c",
]  # fmt: skip
Synonym: TypeAlias = Literal["bilinear", "trilinear", "bicubic"]
RemapFilter: TypeAlias = Literal[
    "nearest", "linear", "cubic", "catmull_rom", "lanczos", "lanczos4", "spline", "bspline", "nearest_up", "label"
]
RemapCoordinates: TypeAlias = Literal["pixel", "offset", "normalized", "normalized_align_corners"]
Border: TypeAlias = Literal["replicate", "constant", "reflect", "reflect_101", "wrap"]
SamplingBorder: TypeAlias = Literal[Border, "fill"]
ResampleFilter: TypeAlias = Literal[
    "nearest", "linear", "cubic", "area", "catmull_rom", "lanczos", "lanczos4", "spline", "bspline", "label"
]
ResampleCoordinates: TypeAlias = Literal["half_pixel", "align_corners", "asymmetric"]
LrnMode: TypeAlias = Literal["across", "within"]
EvenWindow: TypeAlias = Literal["shrink", "before", "after"]
EltwiseName: TypeAlias = Literal[
    "relu", "elu", "linear", "clip", "hardsigmoid", "hardswish", "pow", "abs", "square", "sqrt", "logistic", "swish",
    "soft_relu", "mish", "gelu_erf", "gelu_tanh", "round", "exp", "log", "tanh", "clip_v2",
]  # fmt: skip
BinaryName: TypeAlias = Literal["add", "sub", "mul", "div", "max", "min", "ge", "gt", "le", "lt", "eq", "ne", "select"]
