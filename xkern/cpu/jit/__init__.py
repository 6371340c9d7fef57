"""From Python to machine code. numba is imported only to compile: a cached kernel is an object file."""

from xkern.cpu.jit.declare import Routine, Signature, Source, Variants, inline, source, traced

__all__ = ["Routine", "Signature", "Source", "Variants", "inline", "source", "traced"]
