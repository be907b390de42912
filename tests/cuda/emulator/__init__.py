"""A CUDA machine made of the CPU, for tests. `-p emulator.plugin` puts a pytest run on it.

It replaces the driver's library for the whole process, so the suite uses it only in subprocesses.
"""
