"""Assembles the source of one variant of a kernel: the common header, the variant's definitions, and the template."""

import functools
import re
from collections.abc import Mapping
from importlib import resources
from typing import TypeAlias

import numpy as np

from xkern.core.dtypes import DType, int32
from xkern.cuda import signature
from xkern.cuda.emit import Formula

Definitions: TypeAlias = Mapping[str, DType | int | Formula]


@functools.cache
def template(filename: str) -> str:
    """A file of kernels/, with the files that it includes."""
    text = (resources.files("xkern.cuda") / "kernels" / filename).read_text(encoding="utf-8")

    def include(match: re.Match[str]) -> str:
        return f'{template(match[1])}\n#line {text.count(chr(10), 0, match.end()) + 2} "{filename}"'

    return f'#line 1 "{filename}"\n' + re.sub(r'^#include "(.*)"$', include, text, flags=re.MULTILINE)


def _define(name: str, meaning: DType | int | Formula) -> str:
    if isinstance(meaning, Formula):
        return meaning.source(name)
    if isinstance(meaning, np.dtype):
        return f"using {name} = {meaning.name};"
    return f"constexpr {'bool' if isinstance(meaning, bool) else 'int'} {name} = {str(meaning).lower()};"


class Program:
    def __init__(self, name: str, body: str, definitions: Definitions) -> None:
        """`body` has one `extern "C"` kernel, `name`. `Index` is int32 unless it is among the definitions."""
        definitions = {"Index": int32, **definitions}
        prelude = [_define(*pair) for pair in definitions.items()]
        self.name = name
        self.source = "\n".join(
            [template("common.cuh"), '#line 1 "variant"', *prelude, "using Divider = DividerOf<Index>;", body]
        )
        self.parameters = signature.parameters(self.source, name, definitions)
