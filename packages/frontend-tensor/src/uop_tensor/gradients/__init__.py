"""Gradients of tensors: what is recorded, and the two ways to ask, `grad` and `backward`."""
