"""Where compiled code is kept, in memory and on disk, and what its keys hold."""
