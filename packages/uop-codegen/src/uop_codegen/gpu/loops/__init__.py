"""Maps a user's free loops to a GPU's grid.

How iterations are shared out depends on the sizes and the description alone, and partial results
are combined in a fixed order. A loop that cannot be mapped stays as it is, on one thread.
"""
