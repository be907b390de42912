// What CUDA C++ has and g++ lacks. PTX instructions follow the PTX ISA's text, and know nothing of
// the code that uop generates. No standard header is included, since each kernel is one compile.

typedef decltype(sizeof 0) size_t;
struct Index { unsigned x; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

extern "C" {
extern Index threadIdx, blockIdx, gridDim;
[[noreturn]] void emulator_fault(const char* what, int line);
void emulator_barrier(int line);
// Waits for the whole warp, and gives what each lane brought. It holds until the next exchange.
typedef unsigned long long Offer[8];
const Offer* emulator_exchange(const void* offer, size_t bytes, int line);
float emulator_from_float16(unsigned short x);
void emulator_mma(float* d, const unsigned* a, const unsigned* b, const float* c, char element);
extern char __start_shared[] __attribute__((visibility("hidden")));
extern char __stop_shared[] __attribute__((visibility("hidden")));
}

#ifndef EMULATOR_RUNTIME
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static __attribute__((section("shared")))
#define __syncthreads() emulator_barrier(__LINE__)
#define memcpy __builtin_memcpy
#define BOTH(name) \
  inline double name(double x) { return __builtin_##name(x); } \
  inline float name##f(float x) { return __builtin_##name##f(x); }

__shared__ __attribute__((used)) char so_that_the_section_exists;

namespace builtins {
BOTH(fabs) BOTH(sqrt) BOTH(floor) BOTH(ceil) BOTH(trunc) BOTH(rint)
inline double fmod(double a, double b) { return __builtin_fmod(a, b); }
inline float fmodf(float a, float b) { return __builtin_fmodf(a, b); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
}
using namespace builtins;

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

// Only one thread runs at a time, so each of these is atomic as it stands.
#define ATOMIC(name, value) \
  template <class T> T name(T* p, T x) { T old = *p; *p = value; return old; }
ATOMIC(atomicAdd, old + x) ATOMIC(atomicMax, old < x ? x : old) ATOMIC(atomicMin, x < old ? x : old)
ATOMIC(atomicAnd, old & x) ATOMIC(atomicOr, old | x) ATOMIC(atomicXor, old ^ x)
inline int atomicAdd(int* p, int x) { return atomicAdd((unsigned*)p, (unsigned)x); }
template <class T> T atomicCAS(T* p, T expected, T x) {
  T old = *p;
  if (old == expected) *p = x;
  return old;
}

template <class T> T __shfl_sync(unsigned mask, T x, int lane, int line = __builtin_LINE()) {
  if (mask != 0xffffffffu) emulator_fault("a shuffle of part of a warp", line);
  memcpy(&x, emulator_exchange(&x, sizeof x, line)[lane & 31], sizeof x);
  return x;
}

inline size_t __cvta_generic_to_shared(const void* pointer, int line = __builtin_LINE()) {
  const char* address = (const char*)pointer;
  if (address < __start_shared || address >= __stop_shared)
    emulator_fault("an address outside shared memory", line);
  return address - __start_shared;
}

namespace ptx {

inline void cvt_f32_f16(float& d, unsigned short a) { d = emulator_from_float16(a); }

inline void cvt_rn_f16_f32(unsigned short& d, float a) {
  unsigned sign = __float_as_uint(a) >> 16 & 0x8000;
  double size = fabs(a);
  if (a != a) { d = 0x7fff; return; }
  if (size >= 65520) { d = sign | 0x7c00; return; }
  int exponent = size < 0x1p-14 ? -14 : __builtin_ilogb(size);
  d = sign | (((exponent + 14) << 10) + (int)rint(__builtin_ldexp(size, 10 - exponent)));
}

inline void cvt_rn_bf16_f32(unsigned short& d, float a) {
  unsigned kept = __float_as_uint(a) >> 16, rest = __float_as_uint(a) & 0xffff;
  d = a != a ? 0x7fff : kept + (rest > 0x8000 || (rest == 0x8000 && kept % 2));
}

inline void cvt_rna_tf32_f32(unsigned& d, float a) {
  d = a != a ? 0x7fffe000 : (__float_as_uint(a) + 0x1000) & 0xffffe000;
}

// Threads 8i to 8i + 7 give the rows of matrix i. Each four threads receive one row between them,
// or with .trans one column.
template <bool TRANSPOSED, class... Registers> void ldmatrix(unsigned address, Registers&... d) {
  const Offer* rows = emulator_exchange(&address, sizeof address, 0);
  unsigned lane = threadIdx.x % 32, *results[] = {&d...};
  for (unsigned matrix = 0; matrix < sizeof...(d); matrix++) {
    *results[matrix] = 0;
    for (unsigned half = 0; half < 2; half++) {
      unsigned row = lane / 4, column = lane % 4 * 2 + half;
      const char* start = __start_shared + (unsigned)rows[8 * matrix + (TRANSPOSED ? column : row)][0];
      if ((size_t)start % 16) emulator_fault("a row of ldmatrix that is not aligned", 0);
      unsigned element = ((const unsigned short*)start)[TRANSPOSED ? row : column];
      *results[matrix] |= element << 16 * half;
    }
  }
}

#define LDMATRIX(suffix, transposed) \
  inline void ldmatrix_sync_aligned_m8n8_x2##suffix##_shared_b16( \
      unsigned& a, unsigned& b, unsigned p) { ldmatrix<transposed>(p, a, b); } \
  inline void ldmatrix_sync_aligned_m8n8_x4##suffix##_shared_b16( \
      unsigned& a, unsigned& b, unsigned& c, unsigned& d, unsigned p) { \
    ldmatrix<transposed>(p, a, b, c, d); \
  }
LDMATRIX(, false) LDMATRIX(_trans, true)

#define MMA(shape, type) \
  inline void mma_sync_aligned_##shape##_row_col_f32_##type##_##type##_f32( \
      float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned a2, \
      unsigned a3, unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) { \
    unsigned a[] = {a0, a1, a2, a3}, b[] = {b0, b1}; \
    float c[] = {c0, c1, c2, c3}, d[4]; \
    emulator_mma(d, a, b, c, #type[0]); \
    d0 = d[0], d1 = d[1], d2 = d[2], d3 = d[3]; \
  }
MMA(m16n8k16, f16) MMA(m16n8k16, bf16) MMA(m16n8k8, tf32)

}  // namespace ptx
#endif
