"""The `uop` command, and the viewer of what the compiler did."""
