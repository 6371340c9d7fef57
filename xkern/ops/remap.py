from typing import Any

from xkern.core.entry import operator


@operator
def remap(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


@operator
def remap_backward_data(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


@operator
def remap_backward_map(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError
