"""What each call means: its checks, its result, and the operations that a back end is asked for."""
