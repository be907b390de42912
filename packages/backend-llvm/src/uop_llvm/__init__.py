"""The device `cpu`: kernels compiled by LLVM, and run on a native thread pool.

Importing this package does not load LLVM. That happens when the device is first asked for.
"""
