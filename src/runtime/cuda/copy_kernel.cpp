#include "runtime/cuda/copy_kernel.h"

#include <algorithm>
#include <bit>

#include "support/error.h"

namespace kiln::runtime::cuda {
namespace {

constexpr size_t kMostAxes = 8;
constexpr unsigned kThreads = 256;
constexpr int64_t kMostBlocks = 4096;
constexpr uint64_t kWidestUnit = 16;

// Copies `count` units of 1, 2, 4, 8 or 16 bytes. `axes` holds `rank` pairs of a size and a stride in bytes,
// the fastest first.
constexpr const char* kSource = R"(
.version 6.0
.target sm_50
.address_size 64

.visible .entry kiln_copy(.param .u64 p_to, .param .u64 p_from, .param .u64 p_count, .param .u64 p_unit,
                          .param .u64 p_rank, .param .align 8 .b8 p_axes[128])
{
  .reg .pred %test;
  .reg .b32 %block, %blocks, %thread, %threads;
  .reg .b64 %to, %from, %count, %unit, %rank, %index, %step, %rest, %left, %axis, %size, %stride, %above;
  .reg .b64 %source, %target, %low, %high;

  ld.param.u64 %to, [p_to];
  ld.param.u64 %from, [p_from];
  ld.param.u64 %count, [p_count];
  ld.param.u64 %unit, [p_unit];
  ld.param.u64 %rank, [p_rank];
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mov.u32 %thread, %tid.x;
  mov.u32 %threads, %ntid.x;
  cvt.u64.u32 %index, %thread;
  mad.wide.u32 %index, %block, %threads, %index;
  mul.wide.u32 %step, %blocks, %threads;

NEXT_UNIT:
  setp.ge.u64 %test, %index, %count;
  @%test ret;
  mov.b64 %source, %from;
  mov.b64 %rest, %index;
  mov.b64 %left, %rank;
  mov.b64 %axis, p_axes;

NEXT_AXIS:
  ld.param.u64 %size, [%axis];
  ld.param.u64 %stride, [%axis+8];
  setp.le.u64 %test, %left, 1;
  @%test bra LAST_AXIS;
  div.u64 %above, %rest, %size;
  mul.lo.u64 %size, %above, %size;
  sub.u64 %rest, %rest, %size;
  mad.lo.s64 %source, %rest, %stride, %source;
  mov.b64 %rest, %above;
  add.u64 %axis, %axis, 16;
  sub.u64 %left, %left, 1;
  bra NEXT_AXIS;

LAST_AXIS:
  mad.lo.s64 %source, %rest, %stride, %source;
  mad.lo.u64 %target, %index, %unit, %to;
  setp.eq.u64 %test, %unit, 16;
  @%test ld.v2.u64 {%low, %high}, [%source];
  @%test st.v2.u64 [%target], {%low, %high};
  setp.eq.u64 %test, %unit, 8;
  @%test ld.u64 %low, [%source];
  @%test st.u64 [%target], %low;
  setp.eq.u64 %test, %unit, 4;
  @%test ld.u32 %low, [%source];
  @%test st.u32 [%target], %low;
  setp.eq.u64 %test, %unit, 2;
  @%test ld.u16 %low, [%source];
  @%test st.u16 [%target], %low;
  setp.eq.u64 %test, %unit, 1;
  @%test ld.u8 %low, [%source];
  @%test st.u8 [%target], %low;
  add.u64 %index, %index, %step;
  bra NEXT_UNIT;
}
)";

/// The fewest axes that mean the same, the fastest first. That one counts consecutive bytes.
std::vector<CopyAxis> joinAxes(std::span<const CopyAxis> axes, int64_t runBytes) {
  std::vector<CopyAxis> joined{{runBytes, 1}};
  for (size_t i = axes.size(); i-- > 0;) {
    if (axes[i].size == 1) continue;
    if (axes[i].stride == joined.back().size * joined.back().stride) {
      joined.back().size *= axes[i].size;
    } else {
      joined.push_back(axes[i]);
    }
  }
  return joined;
}

}  // namespace

void addCopy(const Context& context, Batch& batch, Address destination, Address source,
             std::span<const CopyAxis> axes, int64_t runBytes) {
  std::vector<CopyAxis> joined = joinAxes(axes, runBytes);
  if (joined.size() > kMostAxes) {
    throw InputError("an input on the GPU is strided along more than {} axes; make it contiguous",
                     kMostAxes - 1);
  }
  uint64_t offsets = kWidestUnit | destination | source | joined.front().size;
  for (size_t i = 1; i < joined.size(); ++i) offsets |= joined[i].stride;
  const int64_t unit = int64_t{1} << std::countr_zero(offsets);
  joined.front() = {joined.front().size / unit, unit};
  int64_t count = 1;
  for (const CopyAxis& axis : joined) count *= axis.size;

  batch.words.insert(batch.words.end(), {destination, source, static_cast<uint64_t>(count),
                                         static_cast<uint64_t>(unit), joined.size()});
  joined.resize(kMostAxes);
  for (const CopyAxis& axis : joined) {
    batch.words.push_back(axis.size);
    batch.words.push_back(axis.stride);
  }
  const auto blocks = static_cast<uint32_t>(std::min((count + kThreads - 1) / kThreads, kMostBlocks));
  const Kernel& kernel = context.ownKernel(kSource, "kiln_copy", kThreads);
  batch.launches.push_back({&kernel, blocks, 0, batch.words.size(), static_cast<uint64_t>(count)});
}

}  // namespace kiln::runtime::cuda
