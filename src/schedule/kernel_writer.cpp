#include "schedule/kernel_writer.h"

#include <algorithm>

#include "schedule/anchor.h"
#include "schedule/derived.h"
#include "schedule/estimate.h"
#include "support/error.h"

namespace kiln::schedule {
namespace {

/// Fails if the block may touch what the `changing` pointers reach before it has waited for the launch
/// before. Only a card that overlaps launches would show that, and only now and then. Returns whether it
/// surely waits.
bool checkUntilWait(const loop::Block& block, std::set<int>& changing) {
  using Kind = loop::Instruction::Kind;
  const auto isChanging = [&](const loop::Value& value) { return changing.contains(value.id); };
  for (const loop::Instruction& instruction : block) {
    if (instruction.kind == Kind::AwaitEarlier) return true;
    if (std::ranges::any_of(instruction.operands, isChanging) && instruction.kind != Kind::Prefetch) {
      ensure(instruction.result.type.isPointer, "a GPU kernel touches data before it waits for it");
      changing.insert(instruction.result.id);
    }
    const bool bodyWaits = checkUntilWait(instruction.body, changing);
    if (checkUntilWait(instruction.otherwise, changing) && bodyWaits) return true;
  }
  return false;
}

void checkOnlyWeightsComeEarly(const Launch& launch) {
  std::set<int> changing;
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    if (!launch.arguments[i].weights) changing.insert(launch.kernel.buffers[i].id);
  }
  checkUntilWait(launch.kernel.body, changing);
}

}  // namespace

void Plan::restrictLaunches(size_t first, const sym::Expr& condition) {
  for (Launch& launch : std::span(launches).subspan(first)) {
    if (!launch.atLoad) launch.condition = condition;
  }
}

KernelWriter::Address KernelWriter::addressOf(const ir::Value& tensor, std::span<const sym::Expr> indices) {
  const Placement placement = plan_.layouts[tensor];
  if (!bases_.contains(tensor)) {
    provideDerived(plan_, placement.storage);
    // A fixed offset goes into the argument, so that kernels which differ only in it are compiled once.
    int64_t fixed = std::max<int64_t>(placement.offset.constant().value_or(0), 0);
    const int64_t bytes = byteSize(tensor->type.dtype);
    if (machine().gpu) fixed -= fixed % (loop::kWideAccessBytes / bytes);
    Argument argument{.storage = placement.storage, .byteOffset = fixed * bytes, .tensor = tensor};
    if (placement.storage->constant)
      argument = {nullptr, Weights{*placement.storage->constant}, fixed * bytes};
    if (plan_.standIns.contains(tensor)) argument = {nullptr, plan_.standIns.at(tensor)};
    launch_.arguments.push_back(std::move(argument));
    const sym::Expr elements = tensor->type.elementCount();
    const auto lookup = lookedUpElements_.find(tensor);
    launch_.bytes +=
        (lookup == lookedUpElements_.end() ? elements : sym::min(elements, lookup->second)) * bytes;
    bases_[tensor] = {addBuffer(tensor->type.dtype), fixed};
  }
  const Address& base = bases_.at(tensor);
  return {base.pointer, placement.offsetOf(indices) - base.offset};
}

void KernelWriter::noteLookup(const ir::Scalar& bind) {
  sym::Expr elements = 1;
  for (const sym::Expr& symbol : freeSymbols(bind)) {
    if (sym::involvesIndex(symbol)) elements *= sym::extentOf(symbol);
  }
  if (sym::involvesIndex(elements)) return;
  visit(bind->operands[1], [&](const ir::Scalar& node) {
    if (node->tensor && usesAxis(node->indices, bind->indices[0]))
      lookedUpElements_.emplace(node->tensor, elements);
  });
}

loop::Value KernelWriter::addWeights(Weights weights) {
  const DType dtype = weights.source.dtype();
  launch_.bytes += weights.byteCount();
  launch_.arguments.push_back({.weights = std::move(weights)});
  return addBuffer(dtype);
}

sym::Expr KernelWriter::addParameter(std::string name, const sym::Expr& value, sym::Range range) {
  return launch_.parameters.emplace(sym::symbol(std::move(name), range), value).first->first;
}

void KernelWriter::addLocal(const ir::Value& tensor) {
  const ir::Type type = plan_.layouts[tensor].storage->type;
  bases_[tensor] = {
      type.shape.empty() ? array(type.dtype, 1) : reserveScratch(type.dtype, type.elementCount()), 0};
}

loop::Value KernelWriter::reserveScratch(DType dtype, const sym::Expr& elements) {
  const loop::Value pointer = scratch(dtype, launch_.scratchBytes);
  launch_.scratchBytes += sym::ceilDiv(elements * byteSize(dtype), kCacheLineBytes) * kCacheLineBytes;
  return pointer;
}

int64_t KernelWriter::addFault(std::string message) {
  const auto found = std::ranges::find(launch_.faults, message);
  if (found != launch_.faults.end()) return found - launch_.faults.begin();
  launch_.faults.push_back(std::move(message));
  return std::ssize(launch_.faults) - 1;
}

Launch& KernelWriter::launch(std::string description, std::vector<std::string> origins,
                             const sym::Expr& flops) {
  launch_.kernel = finish();
  if (machine().gpu) checkOnlyWeightsComeEarly(launch_);
  launch_.description = std::move(description);
  launch_.origins = std::move(origins);
  launch_.flops = flops;
  return plan_.launches.emplace_back(std::move(launch_));
}

}  // namespace kiln::schedule
