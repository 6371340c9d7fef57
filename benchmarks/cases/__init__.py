"""One module per family, each with up to three generators:

- `cpu_cases()` and `gpu_cases()` yield (name, function that builds the `Case`), so that only one case holds memory;
- `sweeps()` yields `Sweep`s.
"""
