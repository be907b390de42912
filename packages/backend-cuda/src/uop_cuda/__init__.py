"""The devices `cuda` and `cuda:N`: kernels compiled by NVRTC, and run through pycuda.

Importing this package loads neither. That happens when a device is first asked for.
"""
