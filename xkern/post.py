"""Post-ops for `xkern.resample`."""
