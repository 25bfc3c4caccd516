#include "runtime/backends/steps.h"

#include <climits>
#include <cstring>
#include <numeric>

#include "support/error.h"

namespace kiln::runtime::backends {
namespace {

Operand operandOf(const DLTensor& tensor) {
  return {tensor.data, tensor.dtype, Integers(tensor.shape, tensor.shape + tensor.ndim)};
}

[[noreturn]] void damaged() { throw ArtifactError("its payload is damaged"); }

class Reader {
 public:
  Reader(const void* bytes, size_t size) : words_(size / sizeof(int64_t)) {
    if (!words_.empty()) std::memcpy(words_.data(), bytes, words_.size() * sizeof(int64_t));
  }

  bool atEnd() const { return next_ == words_.size(); }
  int64_t word() {
    if (atEnd()) damaged();
    return words_[next_++];
  }
  Integers list() {
    Integers items;
    for (int64_t count = word(); count > 0; --count) items.push_back(word());
    return items;
  }

 private:
  Integers words_;
  size_t next_ = 0;
};

}  // namespace

int64_t Operand::count() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Operand StepCall::makeResult(Integers shape, std::optional<DLDataType> dtype) const {
  Operand result{nullptr, dtype.value_or(operands.at(0).dtype), std::move(shape)};
  if (output < 0) {
    result.data = scratch(result.count() * result.elementBytes());
    return result;
  }
  const DLTensor* tensor = call.output(&call, output, result.shape.data(), narrow(std::ssize(result.shape)));
  if (tensor == nullptr) throw DeviceError("it has no memory for an output");
  return operandOf(*tensor);
}

void* StepCall::scratch(size_t bytes) const {
  if (bytes == 0) return nullptr;
  void* memory = call.scratch(&call, bytes);
  if (memory == nullptr) throw DeviceError("it has no scratch memory");
  return memory;
}

Steps::Steps(const kiln_stored_region& region) {
  for (Reader reader(region.payload, region.payload_size); !reader.atEnd();)
    steps_.push_back({reader.list(), reader.list(), reader.word()});
  for (size_t i = 0; i < region.constant_count; ++i) constants_.push_back(operandOf(region.constants[i]));
}

void Steps::run(kiln_call& call, const std::function<Operand(const StepCall&)>& perform) const {
  std::vector<Operand> tensors;
  for (size_t i = 0; i < call.input_count; ++i) tensors.push_back(operandOf(call.inputs[i]));
  for (const Step& step : steps_) {
    StepCall current{call, {}, step.parameters, step.output};
    for (const int64_t number : step.operands)
      current.operands.push_back(number < 0 ? constants_.at(-1 - number) : tensors.at(number));
    tensors.push_back(perform(current));
  }
}

int narrow(int64_t size) {
  if (size > INT_MAX) throw InputError("its library takes sizes up to {}, not {}", INT_MAX, size);
  return static_cast<int>(size);
}

}  // namespace kiln::runtime::backends
