"""Scalar mathematics, written once and lowered by each back end, which is why their bits are equal."""
