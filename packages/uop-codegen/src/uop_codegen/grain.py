"""How finely loops are cut for threads, whether a user wrote them or the scheduler built them."""

TASK_WORK = 1 << 16
"""Operations on elements in one task: a few microseconds."""
MANY_TASKS = 256
