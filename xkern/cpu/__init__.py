"""The CPU back end: numba loops over explicit vectors."""
