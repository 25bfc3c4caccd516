#include "codegen/gpu/dialect.h"

namespace kiln::codegen::gpu {
namespace {

// It includes no header, so NVRTC is all that compiling needs.
constexpr std::string_view kCudaPrelude = R"cuda(
#define GLOBAL
#define SHARED
#define HELPER static __device__ __forceinline__
#define ZERO(type) type{}
#define TYPES(name, scalar, stem) typedef scalar name; typedef stem##2 name##x2; typedef stem##4 name##x4;
TYPES(i8, signed char, char) TYPES(u8, unsigned char, uchar)
TYPES(i16, short, short) TYPES(u16, unsigned short, ushort)
TYPES(i32, int, int) TYPES(u32, unsigned, uint) TYPES(f32, float, float)
typedef long long i64; typedef longlong2 i64x2;
typedef unsigned long long u64; typedef ulonglong2 u64x2;
typedef double f64; typedef double2 f64x2;

#define BLOCK blockIdx.x
#define THREAD threadIdx.x
#define BARRIER() __syncthreads()
#define RECORD_FAULT(number) atomicMin(fault, faultBase + number)
#define SHUFFLE(value, distance) __shfl_xor_sync(0xffffffffu, value, distance)
#define PREFETCH(address) asm volatile("prefetch.global.L2 [%0];" :: "l"(address))
#define DIVIDE_QUICKLY(a, b) (a * reciprocal(b))
HELPER f32 reciprocal(f32 x) { f32 y; asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }
#define MAX_QUICKLY fmaxf
HELPER f32 POWER_OF_TWO_QUICKLY(f32 x) { f32 y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }
#define bits_of_f32(x) __float_as_uint(x)
#define f32_of_bits(x) __uint_as_float(x)
#define bits_of_f64(x) ((u64)__double_as_longlong(x))
#define f64_of_bits(x) __longlong_as_double((i64)(x))
HELPER f32 widen_half(u16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
HELPER u16 narrow_to_half(f32 x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }

#if __CUDA_ARCH__ >= 900
#define AWAIT_EARLIER() asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory")
#else
#define AWAIT_EARLIER()
#endif

#if __CUDA_ARCH__ >= 800
HELPER u16 narrow_to_bfloat(f32 x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
#define START_COPY(to, from, valid) asm volatile( \
  "{ .reg .pred zeros; setp.eq.u32 zeros, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, zeros; }" \
  :: "r"((u32)__cvta_generic_to_shared(to)), "l"(from), "r"((u32)(valid)) : "memory")
#define COMMIT_COPIES() asm volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPIES(unfinished) asm volatile("cp.async.wait_group " #unfinished ";" ::: "memory")
#else
#define START_COPY(to, from, valid) *(u32x4*)(to) = (valid) ? *(u32x4*)(from) : ZERO(u32x4)
#define COMMIT_COPIES()
#define AWAIT_COPIES(unfinished)
#endif

enum Factors { f16_factors, bf16_factors, f32_factors, u8_factors };

template <Factors Kind>
HELPER void load_pieces(u32 (&words)[4], const void* address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
    : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
    : "r"((u32)__cvta_generic_to_shared(address)) : "memory");
  if constexpr (Kind == f32_factors) {
#pragma unroll
    for (int i = 0; i < 4; ++i) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(f32_of_bits(words[i])));
  }
}

#define MULTIPLY(shape, types, sum) asm("mma.sync.aligned." shape ".row.col." types " " \
  "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
  : sum(s[0]), sum(s[1]), sum(s[2]), sum(s[3]) \
  : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

template <Factors Kind, int Rows, int Columns, int Pitch, typename Sum, typename Left, typename Right>
HELPER void warp_product(Sum* sums, const Left* left, const Right* right) {
  const int lane = THREAD % 32, half = 16 / sizeof(Left);
  u32 rows[Rows / 16][4], columns[Columns / 16][4];
#pragma unroll
  for (int i = 0; i < Rows / 16; ++i)
    load_pieces<Kind>(rows[i], left + (lane % 16 * Pitch + lane / 16 * half) + i * 16 * Pitch);
#pragma unroll
  for (int j = 0; j < Columns / 16; ++j)
    load_pieces<Kind>(columns[j], right + ((lane % 8 + lane / 16 * 8) * Pitch + lane / 8 % 2 * half) + j * 16 * Pitch);
#pragma unroll
  for (int piece = 0; piece < Rows * Columns / 128; ++piece) {
    const int j = piece % (Columns / 8);
    Sum* s = sums + piece * 4;
    const u32* a = rows[piece / (Columns / 8)];
    const u32* b = columns[j / 2] + j % 2 * 2;
    if constexpr (Kind == f16_factors) MULTIPLY("m16n8k16", "f32.f16.f16.f32", "+f");
    if constexpr (Kind == bf16_factors) MULTIPLY("m16n8k16", "f32.bf16.bf16.f32", "+f");
    if constexpr (Kind == f32_factors) MULTIPLY("m16n8k8", "f32.tf32.tf32.f32", "+f");
    if constexpr (Kind == u8_factors) MULTIPLY("m16n8k32", "s32.u8.s8.s32", "+r");
  }
}
#define WARP_PRODUCT(type, rows, columns, pitch, sums, left, right) \
  warp_product<type##_factors, rows, columns, pitch>(sums, left, right)

HELPER u32 tf32_of(f32 x) { u32 y; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x)); return y; }

// Two pieces of sums lie in a warp as a 16-bit left factor does. One lies as a float32 factor does if thread
// t's terms t and t + 4 are taken for 2t and 2t + 1, so the right factor's are read in that order too.
template <Factors Kind, int Rows, int Columns, int Pitch, int Depth, typename T>
HELPER void warp_mix(f32* sums, const f32* left, const T* right) {
  const int lane = THREAD % 32, step = 32 / sizeof(T);
#pragma unroll
  for (int k = 0; k < Depth; k += step) {
    u32 rows[Rows / 16][4], columns[4];
#pragma unroll
    for (int i = 0; i < Rows / 4; ++i) {
      const f32* x = left + (i / 4 * Depth + k) / 2;
      u32& word = rows[i / 4][i % 4];
      if constexpr (Kind == f16_factors) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(x[i % 4 * 2 + 1]), "f"(x[i % 4 * 2]));
      if constexpr (Kind == bf16_factors) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(x[i % 4 * 2 + 1]), "f"(x[i % 4 * 2]));
      if constexpr (Kind == f32_factors) word = tf32_of(x[i % 2 * 2 + i % 4 / 2]);
    }
#pragma unroll
    for (int j = 0; j < Columns; j += 16) {
      if constexpr (Kind == f32_factors) {
#pragma unroll
        for (int i = 0; i < 4; ++i) columns[i] = tf32_of(right[lane % 4 * 2 * Pitch + lane / 4 + (k + i % 2) * Pitch + j + i / 2 * 8]);
      } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
          : "=r"(columns[0]), "=r"(columns[1]), "=r"(columns[2]), "=r"(columns[3])
          : "r"((u32)__cvta_generic_to_shared(right + (lane % 16 * Pitch + lane / 16 * 8) + k * Pitch + j)) : "memory");
      }
#pragma unroll
      for (int piece = 0; piece < Rows / 8; ++piece) {
        f32* s = sums + (piece / 2 * Columns + j) / 2 + piece % 2 * 4;
        const u32* a = rows[piece / 2];
        const u32* b = columns + piece % 2 * 2;
        if constexpr (Kind == f16_factors) MULTIPLY("m16n8k16", "f32.f16.f16.f32", "+f");
        if constexpr (Kind == bf16_factors) MULTIPLY("m16n8k16", "f32.bf16.bf16.f32", "+f");
        if constexpr (Kind == f32_factors) MULTIPLY("m16n8k8", "f32.tf32.tf32.f32", "+f");
      }
    }
  }
}
#define WARP_MIX(type, rows, columns, pitch, depth, sums, left, right) \
  warp_mix<type##_factors, rows, columns, pitch, depth>(sums, left, right)
)cuda";

}  // namespace

// Pointers are not `restrict`, which would let the compiler move loads above AWAIT_EARLIER. The bound of one
// block keeps the assembler from spilling registers to fit more.
const Dialect kCuda{
    .prelude = kCudaPrelude,
    .header = "extern \"C\" __global__ void __launch_bounds__({threads}, 1) {name}({parameters})",
    .bufferParameters = "{type}* {name}",
    .scratch = "extern __shared__ u32x4 scratch[];",
    .floatSuffix = "f",
    .hasShuffles = true,
};

}  // namespace kiln::codegen::gpu
