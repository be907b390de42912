"""How finely loops are cut for threads, whether a user wrote them or the scheduler built them."""

TASK_WORK = 1 << 16
"""Operations on elements in one task: a few microseconds."""
MANY_TASKS = 256


def power_of_two(at_most: float) -> int:
    """The largest one, and at least 1."""
    return 1 << (max(int(at_most), 1).bit_length() - 1)
