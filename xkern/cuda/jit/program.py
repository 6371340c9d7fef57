"""Assembles the source of one variant of a kernel: the common header, the variant's definitions, and the template."""

import functools
import re
from collections.abc import Mapping
from importlib import resources
from typing import Any, TypeAlias

import numpy as np

from xkern.core.dtypes import DType, int32
from xkern.cuda.jit import packing, parameters
from xkern.cuda.jit.emit import Formula

Definitions: TypeAlias = Mapping[str, DType | int | str | Formula]


@functools.cache
def template(package: str, filename: str) -> str:
    """Returns a file of a package, with the files that it includes."""
    text = (resources.files(package) / filename).read_text(encoding="utf-8")

    def include(match: re.Match[str]) -> str:
        return f'{template(package, match[1])}\n#line {text.count(chr(10), 0, match.end()) + 2} "{filename}"'

    return f'#line 1 "{filename}"\n' + re.sub(r'^#include "(.*)"$', include, text, flags=re.MULTILINE)


def _define(name: str, meaning: DType | int | str | Formula) -> str:
    if isinstance(meaning, Formula):
        return meaning.source(name)
    if isinstance(meaning, str):
        return f"#define {name} {meaning}"
    if isinstance(meaning, np.dtype):
        return f"using {name} = {meaning.name};"
    return f"constexpr {'bool' if isinstance(meaning, bool) else 'int'} {name} = {str(meaning).lower()};"


class Program:
    def __init__(self, name: str, body: str, arguments: Any, definitions: Definitions) -> None:
        """`body` has one `extern "C"` kernel, `name(PARAMETERS)`, and the named tuple `arguments` declares those.

        `Index` is int32 unless it is among the definitions.
        """
        definitions = {"Index": int32, **definitions}
        self.name, self.block = name, parameters.slot(name, arguments, definitions)
        self.parameters, self.pack = self.block.members, packing.packer(self.block)
        prelude = [*(_define(*pair) for pair in definitions.items()), "using Divider = DividerOf<Index>;"]
        prelude += parameters.declarations(self.parameters)
        self.source = "\n".join([template(__package__, "common.cuh"), '#line 1 "variant"', *prelude, body])
