"""Running compiled kernels: launches, scratch memory and the thread pool."""
