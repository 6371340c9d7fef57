from typing import Any

from xkern.core.entry import operator


@operator
def lrn(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


@operator
def lrn_backward(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError
