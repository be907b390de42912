"""Every operation of the IR, and the groups that rules name. `docs/ir.md` gives their meaning."""

from enum import IntEnum, auto


class Ops(IntEnum):
    # Every level.
    SINK = auto()
    CONST = auto()
    VARIABLE = auto()
    RESULT = auto()

    # Elementwise, at every level.
    CAST = auto()
    BITCAST = auto()
    NEG = auto()
    NOT = auto()
    ABS = auto()
    SQRT = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    ROUND = auto()
    EXP = auto()
    EXP2 = auto()
    LOG = auto()
    LOG2 = auto()
    SIN = auto()
    COS = auto()
    TANH = auto()
    ERF = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    MULHI = auto()
    DIV = auto()
    FLOORDIV = auto()
    MOD = auto()
    TRUNCDIV = auto()
    REM = auto()
    POW = auto()
    MAX = auto()
    MIN = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    THREEFRY = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    NE = auto()
    WHERE = auto()
    MULADD = auto()

    # Tensor level.
    BUFFER = auto()
    BIND = auto()
    IOTA = auto()
    RESHAPE = auto()
    PERMUTE = auto()
    EXPAND = auto()
    PAD = auto()
    SHRINK = auto()
    FLIP = auto()
    WINDOW = auto()
    GATHER = auto()
    SCATTER = auto()
    ASSIGN = auto()
    COPY = auto()
    SHARD = auto()
    ALL_REDUCE = auto()
    ALL_GATHER = auto()
    REDUCE_SCATTER = auto()
    CHECK = auto()
    CALL = auto()
    CONTIGUOUS = auto()
    FUSE = auto()
    DETACH = auto()

    # Tensor and kernel levels.
    REDUCE = auto()
    SCAN = auto()

    # Kernel level.
    INDEX = auto()
    STAGE = auto()

    # Kernel and loop levels.
    PARAM = auto()
    ALLOC = auto()
    RANGE = auto()
    PREFETCH = auto()

    # Loop level.
    SCOPE = auto()
    CARRY = auto()
    FOR = auto()
    WHILE = auto()
    IF = auto()
    AFTER = auto()
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()
    BARRIER = auto()
    ASSERT = auto()
    BROADCAST = auto()
    VECTOR = auto()
    LANE = auto()
    SHUFFLE = auto()
    REDUCE_LANES = auto()
    MMA = auto()
    CUSTOM = auto()
    CUSTOM_WRITE = auto()

    def __repr__(self) -> str:
        return f"Ops.{self.name}"

    __str__ = __repr__


class Group:
    """Sets of ops that share a property."""

    ROUNDING = frozenset({Ops.FLOOR, Ops.CEIL, Ops.TRUNC, Ops.ROUND})
    TRANSCENDENTAL = frozenset(
        {Ops.EXP, Ops.EXP2, Ops.LOG, Ops.LOG2, Ops.SIN, Ops.COS, Ops.TANH, Ops.ERF, Ops.POW}
    )
    CONVERSION = frozenset({Ops.CAST, Ops.BITCAST})
    COMPARISON = frozenset({Ops.LT, Ops.LE, Ops.EQ, Ops.NE})
    DIVISION = frozenset({Ops.FLOORDIV, Ops.MOD, Ops.TRUNCDIV, Ops.REM})
    REDUCTION = frozenset({Ops.ADD, Ops.MUL, Ops.MAX, Ops.MIN, Ops.AND, Ops.OR, Ops.XOR})
    ASSOCIATIVE = REDUCTION
    """Exactly so on integers and booleans; on floats, only up to rounding."""
    COMMUTATIVE = REDUCTION | {Ops.MULHI, Ops.EQ, Ops.NE}
    IDEMPOTENT = frozenset({Ops.MAX, Ops.MIN, Ops.AND, Ops.OR})

    UNARY = ROUNDING | (TRANSCENDENTAL - {Ops.POW}) | {Ops.NEG, Ops.NOT, Ops.ABS, Ops.SQRT}
    BINARY = (
        COMMUTATIVE
        | COMPARISON
        | DIVISION
        | {Ops.SUB, Ops.DIV, Ops.POW, Ops.SHL, Ops.SHR, Ops.THREEFRY}
    )
    TERNARY = frozenset({Ops.WHERE, Ops.MULADD})
    ELEMENTWISE = CONVERSION | UNARY | BINARY | TERNARY

    MOVEMENT = frozenset(
        {Ops.RESHAPE, Ops.PERMUTE, Ops.EXPAND, Ops.PAD, Ops.SHRINK, Ops.FLIP, Ops.WINDOW}
    )
    HINT = frozenset({Ops.CONTIGUOUS, Ops.FUSE, Ops.DETACH})
    UPDATE = frozenset({Ops.ASSIGN, Ops.SCATTER})

    SCOPE = frozenset({Ops.RANGE, Ops.SCOPE})
    LOOP = frozenset({Ops.FOR, Ops.WHILE})
    CONTROL = LOOP | {Ops.IF}
    CUSTOM = frozenset({Ops.CUSTOM, Ops.CUSTOM_WRITE})
    """A backend's own text, which may read every version among its sources."""
    WRITE = frozenset({Ops.STORE, Ops.ATOMIC, Ops.BARRIER, Ops.ASSERT, Ops.CUSTOM_WRITE})
    """Loop-level ops that replace the memory version in their first source."""
