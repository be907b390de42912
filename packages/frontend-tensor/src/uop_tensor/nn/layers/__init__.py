"""The modules that hold a function's parameters and options."""
