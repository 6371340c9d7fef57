"""The rules for the derivatives of remap and warp, and for vmap."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from xkern.core import layouts
from xkern.torch.registry import as_list, for_all, refuse_weighing, total
from xkern.torch.resample_op import reorder, with_batch
from xkern.torch.sampling import PLAIN, Family, Settings, split
from xkern.torch.sampling_slopes import Slopes


class Sampler(Family):
    def register(self) -> None:
        forward, backward_data, backward_where = self.passes
        forward.differentiate(self._save, self._gradients, self._tangent)
        backward_data.differentiate(_save_data, self._data_gradients, self._data_tangent)
        backward_where.differentiate(_save_where, self._where_gradients, self._where_tangent)
        forward.fold(self._fold)
        backward_data.fold(self._fold_data)
        backward_where.fold(self._fold_where)

    def _save(self, ctx: Any, arguments: tuple[Any, ...], result: Tensor) -> None:
        src, where, index = arguments[:3]
        ctx.src_shape, ctx.src_dtype, ctx.options = src.shape, src.dtype, arguments[3:]
        ctx.save_for_backward(src if ctx.needs_input_grad[1] else None, where, index)

    def _gradients(self, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (src, where, index), (for_src, for_where, _) = ctx.saved_tensors, ctx.needs_input_grad[:3]
        rest = ctx.options[len(PLAIN) :]
        if ctx.options[: len(PLAIN)] != PLAIN:
            finish, settings = split(ctx.options)
            refuse_weighing(self.passes.forward.name, finish.nodata, finish.alpha)
            if finish.out_layout is not None:
                layout = self.result_layout(settings, ctx.src_shape, where)
                channels = self.source_layout(settings, ctx.src_shape, where).channel_count(
                    ctx.src_shape, settings.channels
                )
                grad = reorder(grad, layouts.parse("out_layout", finish.out_layout), layout, channels)
            grad = grad.to(torch.promote_types(ctx.src_dtype, grad.dtype))
            src, rest = src if src is None else src.to(grad.dtype), _as_floats(settings, ctx.src_dtype).arguments
        return (
            self.passes.backward_data(grad, where, index, ctx.src_shape, *rest) if for_src else None,
            self.passes.backward_where(src, where, index, grad, *rest) if for_where else None,
            None,
        )

    def _tangent(self, arguments: tuple[Any, ...], result: Tensor, tangents: Sequence[Tensor | None]) -> Tensor:
        (src, where, index), (finish, settings), terms = arguments[:3], split(arguments[3:]), []
        refuse_weighing(self.passes.forward.name, finish.nodata, finish.alpha)
        if tangents[0] is not None:
            terms.append(self.passes.forward(tangents[0], where, index, *finish, *settings.unfilled.arguments))
        if tangents[1] is not None:
            layout = self.result_layout(settings, src.shape, where)
            wanted = layout if finish.out_layout is None else layouts.parse("out_layout", finish.out_layout)
            size, widened = wanted.spatial_size(result.shape), src.to(torch.promote_types(src.dtype, result.dtype))
            slopes = Slopes(self, where, tangents[1], index, src.shape, size, _as_floats(settings, src.dtype))
            terms.append(reorder(slopes.of_samples(widened), layout, wanted, settings.channels).to(result.dtype))
        return total(terms)

    def _slopes(
        self, where: Tensor, direction: Tensor, index: Any, shape: Any, grad: Tensor, settings: Settings
    ) -> Slopes:
        size = self.result_layout(settings, shape, where).spatial_size(grad.shape)
        return Slopes(self, where, direction, index, shape, size, settings)

    def _data_gradients(self, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (grad_out, where, index), wanted = ctx.saved_tensors, ctx.needs_input_grad
        rest = ctx.settings.unfilled.arguments
        return (
            self.passes.forward(grad, where, index, *PLAIN, *rest) if wanted[0] else None,
            self.passes.backward_where(grad, where, index, grad_out, *rest) if wanted[1] else None,
            None,
        )

    def _data_tangent(self, arguments: tuple[Any, ...], result: Tensor, tangents: Sequence[Tensor | None]) -> Tensor:
        grad_out, where, index, shape, *rest = arguments
        terms = [] if tangents[0] is None else [self.passes.backward_data(tangents[0], *arguments[1:])]
        if tangents[1] is not None:
            terms.append(
                self._slopes(where, tangents[1], index, shape, grad_out, Settings.of(rest)).of_data_gradient(grad_out)
            )
        return total(terms)

    def _where_gradients(self, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Mixed derivatives commute, so each of these is a derivative along `grad`."""
        (src, where, index, grad_out), wanted = ctx.saved_tensors, ctx.needs_input_grad
        slopes = self._slopes(where, grad, index, src.shape, grad_out, ctx.settings)
        return (
            slopes.of_data_gradient(grad_out) if wanted[0] else None,
            slopes.of_where_gradient(src, grad_out) if wanted[1] else None,
            None,
            slopes.of_samples(src) if wanted[3] else None,
        )

    def _where_tangent(self, arguments: tuple[Any, ...], result: Tensor, tangents: Sequence[Tensor | None]) -> Tensor:
        (src, where, index, grad_out, *rest), (for_src, for_where, _, for_grad), terms = arguments, tangents, []
        settings = Settings.of(rest)
        if for_src is not None:
            terms.append(self.passes.backward_where(for_src, where, index, grad_out, *settings.unfilled.arguments))
        if for_where is not None:
            slopes = self._slopes(where, for_where, index, src.shape, grad_out, settings)
            terms.append(slopes.of_where_gradient(src, grad_out).to(result.dtype))
        if for_grad is not None:
            terms.append(self.passes.backward_where(src, where, index, for_grad, *rest))
        return total(terms)

    def _fold(self, count: int, batched: Sequence[bool], src: Tensor, where: Tensor, index: Any, *rest: Any) -> Tensor:
        finish, settings = split(rest)
        batch = _Batch(self, count, batched, src.shape[batched[0] :], where, index, settings)
        out_layout = finish.out_layout and with_batch(layouts.parse("out_layout", finish.out_layout)).name
        finish = finish._replace(out_layout=out_layout)
        return self.passes.forward(batch.images(src), batch.where, batch.index, *finish, *batch.settings.arguments)

    def _fold_data(
        self, count: int, batched: Sequence[bool], grad_out: Tensor, where: Tensor, index: Any, shape: Any, *rest: Any
    ) -> Tensor:
        batch = _Batch(self, count, [True, *batched[1:]], shape, where, index, Settings.of(rest))
        grad_out = batch.results(for_all(count, batched[0], grad_out))
        return self.passes.backward_data(grad_out, batch.where, batch.index, batch.src_shape, *batch.settings.arguments)

    def _fold_where(
        self, count: int, batched: Sequence[bool], src: Tensor, where: Tensor, index: Any, grad_out: Tensor, *rest: Any
    ) -> Tensor:
        batch = _Batch(self, count, batched, src.shape[batched[0] :], where, index, Settings.of(rest))
        tensors = batch.images(src), batch.where, batch.index, batch.results(for_all(count, batched[3], grad_out))
        found = self.passes.backward_where(*tensors, *batch.settings.arguments)
        return found.unflatten(0, (count, batch.length)).sum(1) if batch.shares_where else found


def _save_data(ctx: Any, arguments: tuple[Any, ...], result: Tensor) -> None:
    ctx.save_for_backward(arguments[0] if ctx.needs_input_grad[1] else None, *arguments[1:3])
    ctx.settings = Settings.of(arguments[4:])


def _save_where(ctx: Any, arguments: tuple[Any, ...], result: Tensor) -> None:
    ctx.save_for_backward(*arguments[:4])
    ctx.settings = Settings.of(arguments[4:])


def _as_floats(settings: Settings, dtype: torch.dtype) -> Settings:
    """For a source of `dtype` that is converted to floats. Its fill was rounded as one of its values."""
    if dtype.is_floating_point or dtype == torch.bool:
        return settings
    limits = torch.iinfo(dtype)
    fills = [0 if math.isnan(each) else min(max(each, limits.min), limits.max) for each in as_list(settings.fill)]
    return settings._replace(border_value=[float(math.trunc(x + math.copysign(0.5, x))) for x in fills])


class _Batch:
    """vmap's samples as one call, whose results are those of each sample in turn. `src_shape` is a sample's."""

    def __init__(
        self,
        sampler: Sampler,
        count: int,
        batched: Sequence[bool],
        src_shape: Any,
        where: Tensor,
        index: Any,
        settings: Settings,
    ) -> None:
        where, own_images = for_all(count, batched[1], where), batched[0]
        rank = sampler.rank(where)
        source = layouts.resolve(settings.layout, "src", tuple(src_shape), rank)
        images, has_k = source.sizes(src_shape).n, where.ndim - 1 > sampler.one_axes(rank)
        where = where if has_k else where.unsqueeze(1)
        self.length = where.shape[1] if index is not None or images == 1 else images  # of a sample's results
        self.shares_where = where.shape[1] != self.length
        self.where = where.expand(count, self.length, *where.shape[2:]).flatten(0, 1)
        self.settings = settings._replace(layout=with_batch(source).name)
        self.src_shape = [count * images if own_images else images, *src_shape[source.batch is not None :]]
        self._result_has_n = source.batch is not None or has_k

        self.index = None
        if index is not None or images != (self.length if own_images else 1):
            chosen = torch.arange(self.length, device=where.device) % max(images, 1) if index is None else index.long()
            first = torch.arange(count, device=chosen.device).unsqueeze(1) * (images if own_images else 0)
            # One that is out of range must not become another sample's.
            self.index = torch.where((chosen >= 0) & (chosen < images), chosen + first, -1).flatten()

    def images(self, src: Tensor) -> Tensor:
        return src.reshape(self.src_shape)

    def results(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1) if self._result_has_n else x
