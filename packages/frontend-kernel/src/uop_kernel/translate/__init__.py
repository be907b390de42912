"""From a function's syntax tree to a loop-level graph, for one kind of arguments."""
