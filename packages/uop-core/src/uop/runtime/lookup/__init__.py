"""From a graph to its program: the graph's structure, its numbers, and which code serves them."""
