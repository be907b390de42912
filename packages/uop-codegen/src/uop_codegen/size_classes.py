"""The sizes of the blocks that every backend's allocator pools."""


def size_class(nbytes: int, alignment: int) -> int:
    """The size of the block for a request: eight classes to each doubling, and never 0."""
    if nbytes <= 8 * alignment:
        return max(nbytes + alignment - 1 & -alignment, alignment)
    step = 1 << nbytes.bit_length() - 4
    return nbytes + step - 1 & -step
