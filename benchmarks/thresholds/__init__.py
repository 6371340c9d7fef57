"""Measures from what size `xkern.accelerate` should take each kind of call. docs/accelerate.md has the method."""
