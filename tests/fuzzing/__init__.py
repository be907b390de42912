"""The differential fuzzer, which docs/testing.md describes. It imports uop only after a plant."""
