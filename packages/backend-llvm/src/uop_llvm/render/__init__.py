"""Renders a linearized kernel as the text of an LLVM module."""
