"""A plan, and one run of it: the memory that it may overwrite, its results and its faults."""
