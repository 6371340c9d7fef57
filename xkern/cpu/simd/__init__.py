"""The vector layer: the only code that writes LLVM IR. Its functions are for use inside `jit.traced` functions."""
