#include "codegen/gpu/dialect.h"

namespace kiln::codegen::gpu {
namespace {

constexpr std::string_view kOpenClPrelude = R"opencl(
#pragma OPENCL FP_CONTRACT OFF
#define GLOBAL __global
#define SHARED __local
#define HELPER static inline
#define ZERO(type) (type)(0)
#define TYPES(name, scalar) typedef scalar name; typedef scalar##2 name##x2; typedef scalar##4 name##x4;
TYPES(i8, char) TYPES(u8, uchar) TYPES(i16, short) TYPES(u16, ushort)
TYPES(i32, int) TYPES(u32, uint) TYPES(i64, long) TYPES(u64, ulong) TYPES(f32, float)
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
TYPES(f64, double)
#endif

#define BLOCK get_group_id(0)
#define THREAD get_local_id(0)
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define RECORD_FAULT(number) atomic_min(fault, faultBase + number)
#define PREFETCH(address)
#define DIVIDE_QUICKLY(a, b) (a / b)
// With fmax, PoCL 3.1 can make a chain of maxima depend on what was on its stack.
#define MAX_QUICKLY(a, b) (b > a || a != a ? b : a)
// PoCL 3.1 can miscompile exp2, which then keeps only four digits.
#define POWER_OF_TWO_QUICKLY(x) exp((x) * M_LN2_F)
#define bits_of_f32(x) as_uint(x)
#define f32_of_bits(x) as_float((u32)(x))
#define bits_of_f64(x) as_ulong(x)
#define f64_of_bits(x) as_double((u64)(x))
HELPER f32 widen_half(u16 x) { return vload_half(0, (const half*)&x); }
HELPER u16 narrow_to_half(f32 x) { u16 y; vstore_half_rte(x, 0, (half*)&y); return y; }

#define AWAIT_EARLIER()
// Tests bring copies of their own, which end as late as CUDA's may.
#ifndef START_COPY
#define OPEN_COPIES()
#define START_COPY(to, from, valid) *(SHARED u32x4*)(to) = (valid) ? *(GLOBAL u32x4*)(from) : ZERO(u32x4)
#define COMMIT_COPIES()
#define AWAIT_COPIES(unfinished)
#endif

HELPER f32 f16_factor(u16 x) { return widen_half(x); }
HELPER f32 bf16_factor(u16 x) { return f32_of_bits((u32)x << 16); }
HELPER f32 f32_factor(f32 x) { return isfinite(x) ? f32_of_bits((bits_of_f32(x) + 0x1000) & ~0x1fffu) : x; }
// It takes the signed side too. Sums without a sign wrap.
#define u8_factor(x) (u32)(i32)(x)
#define WARP_PRODUCT(type, rows, columns, pitch, sums, left, right) \
  _Pragma("unroll 1") for (int sum = 0; sum < rows * columns / 32; ++sum) { \
    const int row = sum / 4 / (columns / 8) * 16 + sum % 4 / 2 * 8 + thread % 32 / 4; \
    const int column = sum / 4 % (columns / 8) * 8 + sum % 2 + thread % 4 * 2; \
    _Pragma("unroll 1") for (int k = 0; k < 32 / (int)sizeof(*(left)); ++k) \
      sums[sum] += type##_factor((left)[row * pitch + k]) * type##_factor((right)[column * pitch + k]); \
  }

HELPER f32 f16_rounded(f32 x) { return widen_half(narrow_to_half(x)); }
#define bf16_rounded(x) bf16_factor(narrow_to_bfloat(x))
#define f32_rounded f32_factor
// In each round, four threads show one another eight terms of a row that they share.
#define WARP_MIX(type, rows, columns, pitch, depth, sums, left, right) \
  _Pragma("unroll 1") for (int pair = 0; pair < rows * depth / 64; ++pair) { \
    SHARED f32* const terms = (SHARED f32*)exchange + thread / 4 * 8; \
    terms[thread % 4 * 2] = type##_rounded(left[pair * 2]); \
    terms[thread % 4 * 2 + 1] = type##_rounded(left[pair * 2 + 1]); \
    BARRIER(); \
    _Pragma("unroll 1") for (int i = 0; i < columns / 4; ++i) { \
      const int sum = pair / (depth / 4) * (columns / 2) + i / 2 * 4 + pair % 2 * 2 + i % 2; \
      const int first = pair / 2 % (depth / 8) * 8 * pitch + i / 2 * 8 + i % 2 + thread % 4 * 2; \
      _Pragma("unroll 1") for (int k = 0; k < 8; ++k) sums[sum] += terms[k] * type##_factor((right)[first + k * pitch]); \
    } \
    BARRIER(); \
  }
)opencl";

}  // namespace

const Dialect kOpenCl{
    .prelude = kOpenClPrelude,
    .header = "__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void {name}({parameters})",
    .bufferParameters = "GLOBAL u8* {name}_memory, u64 {name}_offset",
    .openBuffer = "GLOBAL {type}* const {name} = (GLOBAL {type}*)({name}_memory + {name}_offset);",
    .scratch = "SHARED u32x4 scratch[{vectors}]; OPEN_COPIES();",
};

}  // namespace kiln::codegen::gpu
