"""The host's part of a kernel on a GPU: which phases to launch, with what, and how often."""
