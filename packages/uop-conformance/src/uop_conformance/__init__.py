"""The tests that a backend must pass: `pytest --pyargs uop_conformance --device NAME`."""
