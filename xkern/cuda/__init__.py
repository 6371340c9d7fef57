"""The CUDA back end: `.cu` templates, compiled by NVRTC and launched through CuPy."""
