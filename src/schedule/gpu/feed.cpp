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
  const auto isInnermost = [&](const sym::Expr& axis) { return sym::strideOf(offset, axis) == sym::Expr(1); };
  const bool acrossLines =
      operand.formula || (!operand.contiguous && std::ranges::any_of(operand.lines, isInnermost));
  const int64_t vectors = tiling.depth / tiling.lanes();
  for (int64_t first = 0; first < lineCount * vectors; first += tiling.threads()) {
    const sym::Expr number = first + w_.thread();
    const sym::Expr line = acrossLines ? sym::mod(number, lineCount) : sym::floorDiv(number, vectors);
    const sym::Expr vector = acrossLines ? sym::floorDiv(number, lineCount) : sym::mod(number, vectors);
    // Packed weights are loaded without a condition. Lines past the last reach no result.
    const sym::Expr position =
        operand.formula ? clamp(w_, firstLine + line, countOf(operand.lines)).position : firstLine + line;
    slots_.push_back({.line = scope.at(operand.lines, position),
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
  const int64_t lanes = tiling_.lanes();
  for (Slot& slot : slots_) {
    const sym::Expr vector = chunk * (tiling_.depth / lanes) + slot.vector;
    if (operand_.contiguous) {
      copy(slot, vector * lanes, stage);
    } else {
      slot.fetched = operand_.formula ? fetchPacked(slot, vector) : gather(slot, vector * lanes);
    }
  }
}

void Feed::copy(const Slot& slot, const sym::Expr& start, const sym::Expr& stage) {
  const Factor& factor = operand_.factor;
  const Emitter point = slot.line.at(product_.depth, start);
  const auto [pointer, offset] = w_.addressOf(factor.load->tensor, factor.load->indices);
  sym::Exprs conditions = point.resolve(factor.guards);
  conditions.insert(conditions.end(), {slot.linesAfter, countOf(product_.depth) - 1 - start});
  w_.branch(w_.allNonNegative({slot.spare}), [&] {
    w_.startCopy(this->stage(stage), slot.offset, pointer, point.resolve(offset),
                 w_.allNonNegative(conditions));
  });
}

Point Feed::gather(const Slot& slot, const sym::Expr& start) {
  const auto lanes = static_cast<int>(tiling_.lanes());
  const sym::Expr depth = countOf(product_.depth);
  const ir::Scalar& load = operand_.factor.load;
  Emitter point = slot.line.along(product_.depth, start, lanes, {});
  sym::Exprs conditions = operand_.factor.guards;
  // A band in shared memory ends with the tile's lines.
  conditions.insert(conditions.end(), {slot.spare, slot.linesAfter});
  conditions.push_back(depth - 1 - start - (sym::mod(depth, lanes) == 0 ? 0 : point.lane()));
  point.assume(load, point.emit(when(conditions, load, ir::constant(load.dtype(), 0))));
  return {point};
}

Point Feed::fetchPacked(const Slot& slot, const sym::Expr& vector) {
  const auto lanes = static_cast<int>(tiling_.lanes());
  const auto [position, valid] = clamp(w_, vector, sym::floorDiv(countOf(product_.depth), lanes));
  Point point{slot.line.along(product_.depth, position * lanes, lanes, {}), valid};
  preload({&point, 1}, operand_.formula, /*constants=*/true);
  return point;
}

void Feed::deposit(const sym::Expr& stage) {
  if (operand_.contiguous) return;
  const DType staged = product_.staged;
  const ir::Scalar element = asStaged(staged, operand_.formula ? operand_.formula : operand_.factor.load);
  for (Slot& slot : slots_) {
    auto& [point, valid] = *slot.fetched;
    loop::Value vector = w_.broadcast(point.emit(element), static_cast<int>(tiling_.lanes()));
    if (valid) vector = w_.select(valid, vector, w_.constant({staged}, 0));
    w_.branch(w_.allNonNegative({slot.spare}), [&] { w_.store(this->stage(stage), slot.offset, vector); });
  }
}

}  // namespace kiln::schedule::gpu
