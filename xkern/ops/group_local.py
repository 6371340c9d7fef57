from typing import Any

from xkern.core.entry import operator


@operator
def group_local(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


@operator
def group_local_backward_data(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


@operator
def group_local_backward_weight(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


@operator
def group_local_weight_shape(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError
