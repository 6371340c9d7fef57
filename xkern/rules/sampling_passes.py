"""The rules for the derivatives of the three passes of remap and warp, and for vmap."""

from collections.abc import Sequence

from xkern.core import dtypes, layouts
from xkern.core.dtypes import DType
from xkern.ops.positions import INDEX, X, Y
from xkern.ops.primitive import Numbers
from xkern.ops.sampling import Options, unfinished
from xkern.ops.sampling_gradients import GRAD_OUT
from xkern.rules.operators import HOW_TO_DETACH, Array, Arrays, Derivatives, Kept, Operator, joined, total
from xkern.rules.sampling import Family, Fill
from xkern.rules.sampling_derivatives import SamplingDerivatives
from xkern.rules.separable import reorder


class Pass(Operator[Options]):
    """One of the three passes of a `family`."""

    family: Family


class Forward(Pass):
    def for_rules(self, arrays: Arrays) -> Arrays:
        """A map that is given as a tuple becomes one array."""
        if arrays[Y] is None:
            return arrays
        parts = [each for each in arrays[X:INDEX] if each is not None]
        return arrays[0], self.framework.xp.stack(parts, -1), None, None, *arrays[INDEX:]

    def keep(self, options: Options, arrays: Arrays, numbers: Numbers, result: Array, wanted: Sequence[bool]) -> Kept:
        src = arrays[0]
        note = options, numbers[0], src.shape, self.framework.dtype(src)
        return (src if wanted[X] else None, arrays[X], arrays[INDEX]), note

    def gradients(self, note: Numbers, saved: Arrays, wanted: Sequence[bool], grads: Sequence[Array]) -> Derivatives:
        (options, fill, src_shape, src_dtype), (src, positions, index), family = note, saved, self.family
        framework = self.framework
        plain, grad = unfinished(options), framework.spread(grads[0])
        if plain is not options:
            self._refuse_masking(options)
            if options.out_layout is not None:
                channels = family.source_layout(options, src_shape, positions).channel_count(
                    tuple(src_shape), _channels(options)
                )
                named = layouts.parse("out_layout", options.out_layout)
                grad = reorder(framework, grad, named, family.result_layout(options, src_shape, positions), channels)
            work = _work_type(src_dtype, framework.dtype(grad))
            src, grad = src if src is None else framework.cast(src, work), framework.cast(grad, work)
        for_source = family.for_source(plain, grad, positions, index, fill, src_shape) if wanted[0] else None
        for_positions = family.for_positions(plain, src, positions, index, fill, grad) if wanted[X] else None
        return for_source, for_positions, None, None, None

    def tangent(self, options: Options, arrays: Arrays, numbers: Numbers, result: Array, tangents: Arrays) -> Array:
        (src, positions, _, _, index), (fill, size, _), family, terms = arrays, numbers, self.family, []
        self._refuse_masking(options)
        if tangents[0] is not None:
            terms.append(family.sample(options, tangents[0], positions, index, 0, size))
        if tangents[X] is not None:
            layout = family.result_layout(options, src.shape, positions)
            named = layout if options.out_layout is None else layouts.parse("out_layout", options.out_layout)
            framework, size, dtype = self.framework, named.spatial_size(result.shape), self.framework.dtype(result)
            derivatives = SamplingDerivatives(family, options, positions, tangents[X], index, fill, src.shape, size)
            samples = derivatives.of_samples(framework.cast(src, _work_type(framework.dtype(src), dtype)))
            terms.append(framework.cast(reorder(framework, samples, layout, named, _channels(options)), dtype))
        return total(terms)

    def batching_rule(
        self, count: int, batched: Sequence[bool], options: Options, arrays: Arrays, numbers: Numbers
    ) -> Array:
        batch = _Batch(self.family, count, batched, arrays[0].shape[batched[0] :], arrays, options)
        out_layout = options.out_layout and layouts.parse("out_layout", options.out_layout).with_batch().name
        folded = batch.options._replace(out_layout=out_layout)
        return self(folded, (batch.images(arrays[0]), batch.positions, None, None, batch.index), numbers)

    def _refuse_masking(self, options: Options) -> None:
        if options.nodata is not None or options.alpha:
            raise NotImplementedError(f"{self.name}: nodata and alpha have no derivative; {HOW_TO_DETACH}")


class BackwardData(Pass):
    def keep(self, options: Options, arrays: Arrays, numbers: Numbers, result: Array, wanted: Sequence[bool]) -> Kept:
        grad_out, positions, _, _, index = arrays
        size = self.family.result_layout(options, numbers[1], positions).spatial_size(grad_out.shape)
        return (grad_out if wanted[X] else None, positions, index), (options, size)

    def gradients(self, note: Numbers, saved: Arrays, wanted: Sequence[bool], grads: Sequence[Array]) -> Derivatives:
        (options, size), (grad_out, positions, index), (grad,) = note, saved, grads
        for_grad = self.family.sample(options, grad, positions, index, 0, size) if wanted[0] else None
        for_positions = self.family.for_positions(options, grad, positions, index, 0, grad_out) if wanted[X] else None
        return for_grad, for_positions, None, None, None

    def tangent(self, options: Options, arrays: Arrays, numbers: Numbers, result: Array, tangents: Arrays) -> Array:
        (grad_out, positions, _, _, index), (fill, src_shape) = arrays, numbers
        terms = [] if tangents[0] is None else [self(options, (tangents[0], *arrays[1:]), numbers)]
        if tangents[X] is not None:
            size = self.family.result_layout(options, src_shape, positions).spatial_size(grad_out.shape)
            derivatives = SamplingDerivatives(
                self.family, options, positions, tangents[X], index, fill, src_shape, size
            )
            terms.append(derivatives.of_data_gradient(grad_out))
        return total(terms)

    def batching_rule(
        self, count: int, batched: Sequence[bool], options: Options, arrays: Arrays, numbers: Numbers
    ) -> Array:
        batch = _Batch(self.family, count, [True, *batched[1:]], numbers[1], arrays, options)
        grad_out = batch.results(self.framework.for_all(count, batched[0], arrays[0]))
        return self.family.for_source(
            batch.options, grad_out, batch.positions, batch.index, numbers[0], batch.src_shape
        )


class BackwardPositions(Pass):
    def keep(self, options: Options, arrays: Arrays, numbers: Numbers, result: Array, wanted: Sequence[bool]) -> Kept:
        return arrays, (options, numbers[0])

    def gradients(self, note: Numbers, saved: Arrays, wanted: Sequence[bool], grads: Sequence[Array]) -> Derivatives:
        """Mixed derivatives commute, so each of these is a derivative along the gradient that comes in."""
        (options, fill), src, grad_out = note, saved[0], saved[GRAD_OUT]
        derivatives = self._derivatives(options, saved, grads[0], fill)
        for_source = derivatives.of_data_gradient(grad_out) if wanted[0] else None
        for_positions = derivatives.of_positions_gradient(src, grad_out) if wanted[X] else None
        return for_source, for_positions, None, None, None, derivatives.of_samples(src) if wanted[GRAD_OUT] else None

    def tangent(self, options: Options, arrays: Arrays, numbers: Numbers, result: Array, tangents: Arrays) -> Array:
        (src, positions, _, _, index, grad_out), fill, terms = arrays, numbers[0], []
        if tangents[0] is not None:
            terms.append(self.family.for_positions(options, tangents[0], positions, index, 0, grad_out))
        if tangents[X] is not None:
            derivatives = self._derivatives(options, arrays, tangents[X], fill)
            terms.append(
                self.framework.cast(derivatives.of_positions_gradient(src, grad_out), self.framework.dtype(result))
            )
        if tangents[GRAD_OUT] is not None:
            terms.append(self.family.for_positions(options, src, positions, index, fill, tangents[GRAD_OUT]))
        return total(terms)

    def batching_rule(
        self, count: int, batched: Sequence[bool], options: Options, arrays: Arrays, numbers: Numbers
    ) -> Array:
        batch = _Batch(self.family, count, batched, arrays[0].shape[batched[0] :], arrays, options)
        src, grad_out = (
            batch.images(arrays[0]),
            batch.results(self.framework.for_all(count, batched[GRAD_OUT], arrays[GRAD_OUT])),
        )
        found = self.family.for_positions(batch.options, src, batch.positions, batch.index, numbers[0], grad_out)
        return found.reshape(count, batch.length, *found.shape[1:]).sum(1) if batch.shares_positions else found

    def _derivatives(self, options: Options, arrays: Arrays, direction: Array, fill: Fill) -> SamplingDerivatives:
        src, positions, _, _, index, grad_out = arrays
        size = self.family.result_layout(options, src.shape, positions).spatial_size(grad_out.shape)
        return SamplingDerivatives(self.family, options, positions, direction, index, fill, src.shape, size)


def _channels(options: Options) -> int | None:
    return None if options.channels is None else int(options.channels)


def _work_type(source: DType, result: DType) -> DType:
    """Returns the type for the derivatives of a call. If it converts, its fill was rounded to neither of its types."""
    if source == result:
        return source
    return dtypes.arithmetic(source, result)


class _Batch:
    """The samples of vmap as one call, whose results are those of each sample in turn. `src_shape` is a sample's."""

    def __init__(
        self,
        family: Family,
        count: int,
        batched: Sequence[bool],
        src_shape: Sequence[int],
        arrays: Arrays,
        options: Options,
    ) -> None:
        framework = family.framework
        positions, index, own_images = framework.for_all(count, batched[X], arrays[X]), arrays[INDEX], batched[0]
        source = family.source_layout(options, src_shape, positions)
        images, has_k = (
            source.batch_size(tuple(src_shape)),
            positions.ndim - 1 > family.axes_of_one(family.rank(positions)),
        )
        positions = positions if has_k else positions[:, None]
        self.length = positions.shape[1] if index is not None or images == 1 else images  # of a sample's results
        self.shares_positions = positions.shape[1] != self.length
        self.positions = joined(framework.broadcast(positions, (count, self.length, *positions.shape[2:])))
        self.options = options._replace(layout=source.with_batch().name)
        self.src_shape = [count * images if own_images else images, *src_shape[source.batch is not None :]]
        self._result_has_n = source.batch is not None or has_k

        self.index = None
        if index is not None or images != (self.length if own_images else 1):
            if index is None:
                chosen = framework.arange(self.length, dtypes.int64, positions) % max(images, 1)
            else:
                chosen = framework.cast(index, dtypes.int64)
            first = framework.arange(count, dtypes.int64, chosen)[:, None] * (images if own_images else 0)
            # One that is out of range must not become another sample's.
            self.index = joined(framework.xp.where((chosen >= 0) & (chosen < images), chosen + first, -1))

    def images(self, src: Array) -> Array:
        return src.reshape(self.src_shape)

    def results(self, x: Array) -> Array:
        return joined(x) if self._result_has_n else x
