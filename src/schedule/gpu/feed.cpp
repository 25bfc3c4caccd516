#include "schedule/gpu/feed.h"

#include <algorithm>

#include "schedule/estimate.h"
#include "schedule/gpu/space.h"

namespace kiln::schedule::gpu {

Feed::Feed(KernelWriter& writer, const Product& product, const Operand& operand, const Tiling& tiling,
           const Emitter& scope, const sym::Expr& firstLine, int64_t lineCount, loop::Value memory)
    : w_(writer),
      product_(product),
      operand_(operand),
      tiling_(tiling),
      lineCount_(lineCount),
      memory_(memory) {
  const ir::Scalar& load = operand.factor.load;
  const sym::Expr offset = w_.layouts()[load->tensor].offsetOf(load->indices);
  // Neighbouring threads read neighbouring addresses, whichever way those run.
  const bool acrossLines =
      !operand.contiguous && std::ranges::any_of(operand.lines, [&](const sym::Expr& axis) {
        return sym::strideOf(offset, axis) == sym::Expr(1);
      });
  const int64_t vectors = tiling.depth / tiling.lanes();
  for (int64_t first = 0; first < lineCount * vectors; first += tiling.threads()) {
    const sym::Expr number = first + w_.thread();
    const sym::Expr line = acrossLines ? sym::mod(number, lineCount) : sym::floorDiv(number, vectors);
    const sym::Expr vector = acrossLines ? sym::floorDiv(number, lineCount) : sym::mod(number, vectors);
    slots_.push_back({.line = scope.at(operand.lines, firstLine + line),
                      .vector = vector,
                      .offset = line * tiling.pitch() + vector * tiling.lanes(),
                      .spare = lineCount * vectors - 1 - number,
                      .linesAfter = countOf(operand.lines) - 1 - firstLine - line});
  }
}

loop::Value Feed::stage(const sym::Expr& number) const {
  return w_.offset(memory_, number * lineCount_ * tiling_.pitch());
}

void Feed::fetch(const sym::Expr& chunk, const sym::Expr& stage) {
  const auto lanes = static_cast<int>(tiling_.lanes());
  const sym::Expr depth = countOf(product_.depth);
  const Factor& factor = operand_.factor;
  for (Slot& slot : slots_) {
    const sym::Expr start = chunk * tiling_.depth + slot.vector * lanes;
    if (operand_.contiguous) {
      const Emitter point = slot.line.at(product_.depth, start);
      const auto [pointer, offset] = w_.addressOf(factor.load->tensor, factor.load->indices);
      sym::Exprs conditions = point.resolve(factor.guards);
      conditions.insert(conditions.end(), {slot.linesAfter, depth - 1 - start});
      w_.branch(w_.allNonNegative({slot.spare}), [&] {
        w_.startCopy(this->stage(stage), slot.offset, pointer, point.resolve(offset),
                     w_.allNonNegative(conditions));
      });
      continue;
    }
    Emitter point = slot.line.along(product_.depth, start, lanes, {});
    sym::Exprs conditions = factor.guards;
    // A band in shared memory ends with the tile's lines.
    conditions.insert(conditions.end(), {slot.spare, slot.linesAfter});
    conditions.push_back(depth - 1 - start - (sym::mod(depth, lanes) == 0 ? 0 : point.lane()));
    const DType staged = product_.staged;
    slot.fetched = w_.broadcast(
        point.emit(when(conditions, asStaged(staged, factor.load), ir::constant(staged, 0))), lanes);
  }
}

void Feed::deposit(const sym::Expr& stage) {
  if (operand_.contiguous) return;
  for (const Slot& slot : slots_)
    w_.branch(w_.allNonNegative({slot.spare}),
              [&] { w_.store(this->stage(stage), slot.offset, slot.fetched); });
}

}  // namespace kiln::schedule::gpu
