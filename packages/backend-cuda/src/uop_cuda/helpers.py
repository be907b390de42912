"""The C++ that generated kernels call, by the name with which they call it."""

from __future__ import annotations

_INLINE = "static __device__ __forceinline__"

_VECTOR = """\
template <class T, int N> struct Vector { T lane[N]; };
template <int BYTES> struct Word;
template <> struct Word<2> { typedef unsigned short Type; };
template <> struct Word<4> { typedef unsigned Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<16> { typedef uint4 Type; };"""

_VECTOR_OF = f"""\
template <class T, class... Lanes>
{_INLINE} Vector<T, sizeof...(Lanes)> vector_of(Lanes... lanes) {{
  return {{{{(T)lanes...}}}};
}}"""

# Through one of CUDA's own words, which is never split into narrower accesses.
_LOAD_VECTOR = f"""\
template <int N, class T> {_INLINE} Vector<T, N> load_vector(const T* pointer) {{
  auto word = *(const typename Word<N * sizeof(T)>::Type*)pointer;
  Vector<T, N> x;
  memcpy(&x, &word, sizeof word);
  return x;
}}"""

_STORE_VECTOR = f"""\
template <int N, class T> {_INLINE} void store_vector(T* pointer, Vector<T, N> x) {{
  typename Word<N * sizeof(T)>::Type word;
  memcpy(&word, &x, sizeof word);
  *(decltype(word)*)pointer = word;
}}"""

_WIDEN_BFLOAT16 = f"""\
{_INLINE} float widen_bfloat16(unsigned short x) {{
  return __uint_as_float((unsigned)x << 16);
}}"""

_REGISTERS = {"float": "f", "unsigned": "r", "unsigned short": "h"}


def _conversion(name: str, instruction: str, target: str, source: str) -> str:
    return f"""\
{_INLINE} {target} {name}({source} x) {{
  {target} y;
  asm("{instruction} %0, %1;" : "={_REGISTERS[target]}"(y) : "{_REGISTERS[source]}"(x));
  return y;
}}"""


def _bound(constraint: str, vector: str, count: int) -> str:
    return ", ".join(f'"{constraint}"({vector}.lane[{lane}])' for lane in range(count))


def _load_matrices(name: str, count: int, transposed: bool) -> str:
    """Each thread gives the address of one row of 8 halves, and gets 2 halves of each matrix."""
    instruction = f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"
    results = ", ".join(f"%{number}" for number in range(count))
    return f"""\
{_INLINE} Vector<unsigned, {count}> {name}(const unsigned short* row) {{
  Vector<unsigned, {count}> x;
  unsigned address = __cvta_generic_to_shared(row);
  asm volatile("{instruction} {{{results}}}, [%{count}];"
      : {_bound("=r", "x", count)}
      : "r"(address) : "memory");
  return x;
}}"""


def _multiply(name: str, shape: str, element: str) -> str:
    return f"""\
{_INLINE} Vector<float, 4> {name}(
    Vector<unsigned, 4> a, Vector<unsigned, 2> b, Vector<float, 4> c) {{
  asm volatile("mma.sync.aligned.{shape}.row.col.f32.{element}.{element}.f32 "
      "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
      : {_bound("+f", "c", 4)}
      : {_bound("r", "a", 4)}, {_bound("r", "b", 2)});
  return c;
}}"""


def matrix_loader(count: int, transposed: bool) -> str:
    return f"load_{count}_matrices" + "_transposed" * transposed


_CONVERSIONS = (
    ("widen_float16", "cvt.f32.f16", "float", "unsigned short"),
    ("narrow_float16", "cvt.rn.f16.f32", "unsigned short", "float"),
    ("narrow_bfloat16", "cvt.rn.bf16.f32", "unsigned short", "float"),
    ("round_to_tf32", "cvt.rna.tf32.f32", "unsigned", "float"),
)
_PRODUCTS = (
    ("mma_float16", "m16n8k16", "f16"),
    ("mma_bfloat16", "m16n8k16", "bf16"),
    ("mma_float32", "m16n8k8", "tf32"),
)
_LOADERS = [(matrix_loader(n, turned), n, turned) for n in (2, 4) for turned in (False, True)]

HELPERS = {
    "Vector": _VECTOR,
    "vector_of": _VECTOR_OF,
    "load_vector": _LOAD_VECTOR,
    "store_vector": _STORE_VECTOR,
    "widen_bfloat16": _WIDEN_BFLOAT16,
    **{row[0]: _conversion(*row) for row in _CONVERSIONS},
    **{row[0]: _load_matrices(*row) for row in _LOADERS},
    **{row[0]: _multiply(*row) for row in _PRODUCTS},
}
"""Each needs at most `Vector`, which is first."""
