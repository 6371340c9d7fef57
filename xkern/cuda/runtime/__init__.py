"""Running compiled kernels: the driver, streams, memory and launches."""
