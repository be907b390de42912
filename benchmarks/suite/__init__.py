"""The CPU benchmarks. `rows` says what is measured, and `programs` how each library writes it."""
