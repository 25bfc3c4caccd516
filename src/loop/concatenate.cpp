#include "loop/concatenate.h"

#include <algorithm>

namespace kiln::loop {
namespace {

using Kind = Instruction::Kind;

template <typename Renumber>
void renumber(Block& block, const Renumber& change) {
  for (Instruction& instruction : block) {
    if (instruction.result) change(instruction.result);
    std::ranges::for_each(instruction.operands, change);
    renumber(instruction.body, change);
    renumber(instruction.otherwise, change);
  }
}

}  // namespace

Kernel concatenate(Kernel first, Kernel second) {
  const auto change = [&](Value& value) {
    value.id = value.id == second.scratch.id ? first.scratch.id : value.id + first.valueCount;
  };
  renumber(second.body, change);
  std::ranges::for_each(second.buffers, change);

  const sym::Expr split = sym::extentOf(first.task);
  Kernel both{.buffers = first.buffers,
              .scratch = first.scratch,
              .task = sym::index("task", split + sym::extentOf(second.task)),
              .valueCount = first.valueCount + second.valueCount,
              .notes = first.notes};
  both.notes.insert(both.notes.end(), second.notes.begin(), second.notes.end());
  both.buffers.insert(both.buffers.end(), second.buffers.begin(), second.buffers.end());
  std::set<sym::Expr> sizes(first.sizes.begin(), first.sizes.end());
  sizes.insert(second.sizes.begin(), second.sizes.end());
  sym::collectSymbols(split, sizes);
  both.sizes.assign(sizes.begin(), sizes.end());

  const auto emit = [&](DType dtype, Instruction instruction) {
    instruction.result = {both.valueCount++, {dtype}};
    return both.body.emplace_back(std::move(instruction)).result;
  };
  const Value task = emit(DType::I64, {.kind = Kind::Index, .indices = {both.task}});
  const Value limit = emit(DType::I64, {.kind = Kind::Index, .indices = {split}});
  const Value later = emit(DType::I64, {.kind = Kind::Index, .indices = {both.task - split}});
  const Value isFirst =
      emit(DType::Bool, {.kind = Kind::Apply, .operands = {task, limit}, .op = Arithmetic::Less});
  first.body.insert(first.body.begin(), {.kind = Kind::Let, .operands = {task}, .indices = {first.task}});
  second.body.insert(second.body.begin(), {.kind = Kind::Let, .operands = {later}, .indices = {second.task}});
  both.body.push_back({.kind = Kind::If,
                       .operands = {isFirst},
                       .body = std::move(first.body),
                       .otherwise = std::move(second.body)});
  return both;
}

}  // namespace kiln::loop
