"""Schedulers: from a tensor graph to kernels, their order, and the memory between them."""
