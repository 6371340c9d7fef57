"""Objects that stand for an array without being NumPy's, each made by a function of that array."""

import collections
import types

import numpy as np


class Converts:
    """As HDF5's, Zarr's and netCDF's arrays do."""

    def __init__(self, array):
        self._array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __array__(self, dtype=None, copy=None):
        return self._array.copy()


class Capsule:
    """It has DLPack and nothing else."""

    def __init__(self, array, device=None):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, lambda: device or array.__dlpack_device__()


class Subclass(np.ndarray):
    pass


class Measured(np.ndarray):
    """As astropy's and unyt's quantities are."""

    unit = types.SimpleNamespace(name="metre")


class Flagged(Converts):
    """As astropy's NDData is."""

    @property
    def mask(self):
        return np.ones(self.shape, bool)


class Deferred(Converts):
    """As Dask's data frames are."""

    def __dask_graph__(self):
        return {}


HONOURED = {
    "__array__": Converts,
    "__array_interface__": lambda x: types.SimpleNamespace(__array_interface__=x.__array_interface__, owner=x),
    "DLPack": Capsule,
    "buffer": memoryview,
    "subclass": lambda x: x.view(Subclass),
    "list of arrays": list,
    "converts to an array with nothing masked": lambda x: Converts(np.ma.masked_array(x)),
}

# With what the refusal says.
REFUSED = {
    "masked": (np.ma.masked_array, "masked array.*nodata=v"),
    "list of masked": (lambda x: [np.ma.masked_array(x)], "masked array"),
    "converts to masked": (lambda x: Converts(np.ma.masked_array(x, True)), "masked array"),
    "own mask": (Flagged, "masked array"),
    "unit": (lambda x: x.view(Measured), "with a unit"),
    "lazy": (Deferred, "lazy Dask collection"),
    "list of lazy": (lambda x: [Deferred(x)], "lazy Dask collection"),
    "shape and dtype alone": (lambda x: types.SimpleNamespace(shape=x.shape, dtype=x.dtype, ndim=x.ndim), "an array"),
    "mapping": (lambda x: collections.UserDict(enumerate(x)), "an array"),
    "iterator": (iter, "an array"),
    "durations": (lambda x: np.zeros(x.shape, "m8[s]"), "must hold bools, integers or floats"),
    "on another device": (lambda x: Capsule(x, (8, 0)), "neither the CPU nor CUDA"),
}
