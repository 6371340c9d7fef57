"""A user's formula as a post-op, whose operands all reach the kernel in the working type.

Steps that need more digits than that, and that do not depend on the value v, are taken out and done beforehand.
"""

import functools
from collections.abc import Sequence

from xkern.core.dtypes import DType, bool_, float32, is_float
from xkern.formulas.convert import convert
from xkern.formulas.expression import Expression, Term, apply, parse, trace
from xkern.formulas.graph import Graph, record
from xkern.formulas.promotion import ArgumentType, Rules, is_narrow, with_types
from xkern.formulas.typed import typed
from xkern.formulas.value import Value


@functools.lru_cache(maxsize=256)
def graph(formula: str, work: DType, operands: tuple[ArgumentType, ...]) -> Graph:
    """An operand that the working type holds exactly gets its own type back, and any other stays in that."""
    types = (work, *[each if isinstance(each, type) or is_narrow(each) else work for each in operands])
    stepped = with_types(parse(formula), types, Rules(), (work,), work)
    inner = typed(stepped.expression, types, stepped.results).graph

    def evaluate(v: Value, alpha: Value, beta: Value, *given: Value) -> list[Value]:
        pairs = zip((v, *given), inner.inputs, strict=True)
        return inner(*[convert(x, dtype) if is_float(dtype) else x.astype(dtype) for x, dtype in pairs])

    return record(evaluate, *[work] * (len(types) + 2))


def _needs_own_pass(sources: Sequence[ArgumentType]) -> bool:
    """Tells this of a step that is made of such operands, where `list` stands for a list of numbers."""
    arrays = [each for each in sources if not isinstance(each, type)]
    return bool(sources) and not arrays or any(map(_is_too_wide, sources))


def _is_too_wide(given: ArgumentType) -> bool:
    """A list is not: beside narrow arrays it takes their precision, as a float does."""
    return given not in (bool, int, float, list) if isinstance(given, type) else not is_narrow(given)


@functools.lru_cache(maxsize=256)
def divided(
    expression: Expression, operands: tuple[ArgumentType, ...]
) -> tuple[Expression, tuple[int, ...], tuple[tuple[Expression, tuple[int, ...]], ...]]:
    """Returns the formula for the kernel and the positions of its operands, and the same for each step done before.

    The results of those steps are floats, and follow the kernel's other operands.
    """
    count, nodes = len(expression.names), expression.nodes
    sources = [frozenset([position]) for position in range(count)]
    for node in nodes[count:]:
        sources.append(frozenset().union(*[sources[each] for each in node.operands]))
    early, wanted = [], set(expression.results)
    for index in reversed(range(count, len(nodes))):
        if index in wanted and nodes[index].function != "scalar":
            if 0 not in sources[index] and _needs_own_pass([operands[each - 1] for each in sorted(sources[index])]):
                early.append(index)
                continue
        wanted.update(nodes[index].operands if index in wanted else ())
    if not early:
        return expression, tuple(range(count - 1)), ()
    kept = sorted({0, *[each for each in wanted if each < count]})
    types = (float32, *[float if each is list else each for each in operands])
    own_types = with_types(Expression(nodes, early, True), types, Rules()).results

    def remainder(*given: Term) -> Term:
        pairs = zip(early, given[len(kept) :], own_types, strict=True)
        known = {index: x != 0 if dtype == bool_ else x for index, x, dtype in pairs}
        arguments = dict(zip(kept, given, strict=False))
        return expression.replay([arguments.get(i, given[0]) for i in range(count)], known)[expression.results[0]]

    def step_before(index: int) -> tuple[Expression, tuple[int, ...]]:
        whole = trace(lambda *given: apply("float", expression.replay(given)[index]), expression.names)
        used = sorted(whole.used, key=lambda each: operands[each - 1] is list)  # the result has the first array's kind
        return whole.taking(used), tuple([each - 1 for each in used])

    steps = [*map(step_before, early)]
    names = [*[expression.names[each] for each in kept], *[" and ".join(each.names) for each, _ in steps]]
    return trace(remainder, names), tuple([each - 1 for each in kept[1:]]), tuple(steps)
