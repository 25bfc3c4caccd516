#include "driver/backends/step_writer.h"

#include <algorithm>
#include <span>

#include "support/error.h"

namespace kiln::driver::backends {

StepWriter::StepWriter(kiln_region& region) : region_(region) {
  for (size_t i = 0; i < region.input_count; ++i) numbers_[region.inputs[i]] = static_cast<int64_t>(i);
}

int64_t StepWriter::number(const kiln_value* operand) {
  if (operand->constant == nullptr) return numbers_.at(operand);
  return -1 - static_cast<int64_t>(region_.keep(&region_, operand->constant));
}

void StepWriter::add(const std::vector<const kiln_value*>& operands, const Integers& parameters,
                     const kiln_value* result) {
  words_.push_back(std::ssize(operands));
  for (const kiln_value* operand : operands) words_.push_back(number(operand));
  words_.push_back(std::ssize(parameters));
  words_.insert(words_.end(), parameters.begin(), parameters.end());
  const std::span outputs(region_.outputs, region_.output_count);
  const auto output = std::ranges::find(outputs, result);
  words_.push_back(output == outputs.end() ? -1 : output - outputs.begin());
  if (output != outputs.end()) ++outputsWritten_;
  numbers_.emplace(result, std::ssize(numbers_));
}

void StepWriter::finish() {
  if (outputsWritten_ != region_.output_count)
    throw ModelError("one of its results is an input, a constant or the same as another");
  region_.write(&region_, words_.data(), words_.size() * sizeof(int64_t));
}

}  // namespace kiln::driver::backends
