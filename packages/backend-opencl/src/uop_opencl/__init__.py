"""The devices `opencl` and `opencl:N`: kernels rendered as OpenCL C, and run through pyopencl.

Importing this package loads no driver. That happens when a device is first asked for.
"""
