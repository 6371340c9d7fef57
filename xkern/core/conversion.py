"""Turns what only looks like an array into NumPy's or CuPy's, or refuses it if that would change its meaning.

`np.asarray` alone drops masks, units, palettes and labels without a word, and computes what was lazy.
"""

import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xkern.core import cache, images
from xkern.core.errors import NoGpuError

_NUMBERS = {bool, int, float}
_MOST_AXES = 64  # NumPy's limit
_DLPACK_HOST, _DLPACK_CUDA = (1, 3), (2, 13)  # DLDeviceType: ordinary and pinned memory; device and managed memory
# The modes of Pillow whose samples may be copied but not computed with.
_CODED_MODES = {
    "P": "indices into a palette",
    "PA": "indices into a palette",
    "LAB": "signed numbers that NumPy takes for unsigned ones",
}


def is_instance(given: Any, module: str, name: str) -> bool:
    """Tests the class without importing its module, since one whose objects a user holds is imported already."""
    return isinstance(given, getattr(sys.modules.get(module), name, ()))


def _is_xarray(given: Any) -> bool:
    return is_instance(given, "xarray", "DataArray") or is_instance(given, "xarray", "Variable")


def is_lazy(given: Any) -> bool:
    """Tells whether this is a Dask array, bare or inside xarray's."""
    if type(given) is np.ndarray:
        return False
    # For an array in a file, xarray's `data` would read it and its `chunks` does not.
    is_chunked = _is_xarray(given) and given.chunks is not None
    return is_instance(given.data if is_chunked else given, "dask.array", "Array")


def unlabelled(given: Any) -> Any:
    return given.data if _is_xarray(given) else given


def is_foreign(given: Any) -> bool:
    """Tells whether its memory comes through `imported`, and so may be on a GPU."""
    if isinstance(given, np.ndarray | np.generic):
        return False
    return _is_xarray(given) or hasattr(given, "__dlpack__") or hasattr(given, "__cuda_array_interface__")


def is_store(given: Any) -> bool:
    """Tells whether this stands for an array that is read by slicing it, as a dataset of HDF5 or Zarr does."""
    if _is_xarray(given):
        return not is_lazy(given) and not getattr(getattr(given, "variable", given), "_in_memory", True)
    is_sliceable = hasattr(type(given), "__getitem__") and isinstance(getattr(given, "shape", None), tuple)
    is_own_kind = isinstance(given, np.ndarray | np.generic | memoryview) or is_foreign(given) or _labels(given)
    return is_sliceable and not is_own_kind and not hasattr(type(given), "__dask_graph__")


def read_box(name: str, store: Any, box: tuple[slice, ...]) -> np.ndarray:
    """Returns a part of a store, which may have another dtype than the store declares."""
    _check_meaning(name, store)
    part = store[box]
    if is_instance(part, "numpy.ma", "MaskedArray") and not np.ma.is_masked(part):  # as from a netCDF variable
        part = part.data
    return to_numpy(name, part)


def for_copying(given: Any) -> Any:
    """Returns the source of a call that only moves samples, and so takes Pillow's images in any mode."""
    return images.as_array(given) if images.is_image(given) else given


def to_numpy(name: str, given: Any) -> np.ndarray:
    if images.is_image(given) and given.mode not in _CODED_MODES:
        return images.as_array(given)
    _check_meaning(name, given)
    if _is_nested(given):
        _check_items(f"an item of {name}", given, set(), 1)
    try:
        array = np.asanyarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        refusal = ValueError if isinstance(error, ValueError) else TypeError
        raise refusal(f"{name} must be an array or a rectangular list: {error}") from None
    if array.dtype == object and not array.ndim:
        advice = f"; pass {name}.toarray()" if hasattr(given, "toarray") else ""
        raise TypeError(f"{name} must be an array, got {type(given).__name__}{advice}")
    if is_instance(array, "numpy.ma", "MaskedArray") and np.ma.is_masked(array):  # as from a netCDF variable
        raise TypeError(_masked(name))
    return np.asarray(array)


def imported(name: str, given: Any) -> Any:
    """Returns a NumPy or CuPy array over the memory of a foreign one, ready for use on CuPy's current stream."""
    _check_meaning(name, given)
    if _is_xarray(given):
        return given.data
    try:
        if not hasattr(given, "__dlpack__"):
            return _cupy().asarray(given)
        device = given.__dlpack_device__()[0]
        if device in _DLPACK_CUDA:
            return _cupy().from_dlpack(given)
        if device not in _DLPACK_HOST:
            raise TypeError(f"it is on DLPack's device {device!r}, which is neither the CPU nor CUDA")
        # NumPy's DLPack has no bfloat16, and Arrow's has no nulls.
        is_standard = hasattr(given, "__array_namespace__") and "bfloat16" not in str(given.dtype)
        return to_numpy(name, given) if hasattr(given, "__array__") and not is_standard else np.from_dlpack(given)
    except NoGpuError:
        raise
    except (AttributeError, BufferError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array whose memory can be shared, got {_noun(given)}: {error}") from None


def check_mutable(name: str, given: Any) -> None:
    """Refuses a foreign array that is read-only. CuPy has no such arrays, so what `imported` gives does not tell."""
    given = unlabelled(given)
    if is_instance(given, "jax", "Array"):
        raise TypeError(f"{name} must be writable, got a JAX array, which is immutable; leave it out")
    if not hasattr(given, "__dlpack__") and getattr(given, "__cuda_array_interface__", {"data": (0, 0)})["data"][1]:
        raise ValueError(f"{name} must be writable, got a read-only array")


def has_own_namespace(like: Any) -> bool:
    """Tells whether a call whose first array is `like` gives its result to that array's library."""
    like = unlabelled(like)
    return is_foreign(like) and hasattr(like, "__array_namespace__") and not is_instance(like, "cupy", "ndarray")


def exported(result: Any, like: Any) -> Any:
    """Returns a NumPy or CuPy array as the kind that `like` is, if that follows the array API."""
    if not has_own_namespace(like):
        return result
    namespace = unlabelled(like).__array_namespace__()
    if isinstance(result, np.ndarray):
        return namespace.asarray(result, device=unlabelled(like).device)
    return namespace.from_dlpack(result)


def check_labels(operands: Mapping[str, Any]) -> None:
    """Refuses arrays that xarray and pandas would match by their labels otherwise than broadcasting does."""
    seen: dict[int, tuple[str, Any, Any]] = {}  # by axis, counted from the last
    for name, given in operands.items():
        for axis, (dimension, index) in enumerate(reversed(_labels(given))):
            other, other_dimension, other_index = seen.setdefault(axis, (name, dimension, index))
            is_renamed = None not in (dimension, other_dimension) and dimension != other_dimension
            if is_renamed or not (index is None or other_index is None or index.equals(other_index)):
                raise ValueError(
                    f"{other} and {name} have different labels along axis {-1 - axis}, and would be matched by "
                    "position; align them first, or pass their bare arrays"
                )


def _labels(given: Any) -> list[tuple[Any, Any]]:
    """Returns each axis's name and index, either of which may be None."""
    if _is_xarray(given):
        return [(dimension, getattr(given, "indexes", {}).get(dimension)) for dimension in given.dims]
    is_pandas = is_instance(given, "pandas", "Series") or is_instance(given, "pandas", "DataFrame")
    return [(None, index) for index in given.axes] if is_pandas else []


def _cupy() -> Any:
    try:
        with cache.compile_lock:  # which a fork waits for
            import cupy
    except ImportError as error:
        raise NoGpuError(f"an array on a GPU needs CuPy, which cannot be imported: {error}") from None
    return cupy


def _noun(given: Any) -> str:
    return f"a {type(given).__name__}"


def _masked(name: str) -> str:
    return (
        f"{name} is a masked array, whose mask would be lost; pass its filled(v), "
        "together with nodata=v where the operator takes that"
    )


def _declared(given: Any, attribute: str) -> Any:
    """Returns its value or None. xarray and pandas would also answer with a column or a note of that name."""
    return getattr(given, attribute, None) if inspect.getattr_static(given, attribute, None) is not None else None


def _check_meaning(name: str, given: Any) -> None:
    if type(given) in (list, tuple, np.ndarray, np.memmap) or isinstance(given, np.generic):
        return
    if is_instance(given, "jax.core", "Tracer"):
        raise TypeError(
            f"{name} is a JAX tracer, which has no values; under jax.jit, grad and vmap, use the operators of xkern.jax"
        )
    values = given.variable if is_instance(given, "xarray", "DataArray") else given  # its coordinates may stay lazy
    if hasattr(type(values), "__dask_graph__") and values.__dask_graph__() is not None:
        raise TypeError(f"{name} is a lazy Dask collection, which is not taken here; compute() it first")
    if images.mode_of(given) in _CODED_MODES:
        raise TypeError(
            f"{name} is a Pillow image in mode {given.mode}, whose samples are {_CODED_MODES[given.mode]}; "
            "pass its convert('RGB') or convert('RGBA') for the colours, or np.asarray of it for the samples"
        )
    if is_instance(given, "numpy.ma", "MaskedArray") or isinstance(_declared(given, "mask"), np.ndarray):
        raise TypeError(_masked(name))
    for unit in _declared(given, "unit"), _declared(given, "units"):
        if unit is not None and not isinstance(unit, str):
            raise TypeError(f"{name} is {_noun(given)} with a unit, which would be lost; pass its bare numbers")
    if isinstance(given, Mapping):
        raise TypeError(f"{name} must be an array, got {type(given).__name__}")


def _is_nested(given: Any) -> bool:
    return isinstance(given, Sequence) and not isinstance(given, str | bytes | bytearray | memoryview | range)


def _check_items(name: str, items: Sequence[Any], parents: set[int], depth: int) -> None:
    if _NUMBERS.issuperset(map(type, items)):
        return
    if id(items) in parents or depth > _MOST_AXES:
        raise ValueError(f"{name} is a list that holds itself, or is nested more than {_MOST_AXES} deep")
    parents.add(id(items))
    for item in items:
        if _is_nested(item):
            _check_items(name, item, parents, depth + 1)
        elif type(item) not in _NUMBERS:
            _check_meaning(name, item)
    parents.remove(id(items))
