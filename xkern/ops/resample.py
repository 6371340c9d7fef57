from typing import Any

from xkern.core.entry import operator


@operator
def resample(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError


@operator
def resample_backward(*arguments: Any, **options: Any) -> Any:
    raise NotImplementedError
