#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "support/tensor.h"

namespace kiln::format {
struct ProgramT;
}

namespace kiln::runtime {

constexpr int64_t kVariableSize = -1;

/// An input or output of a model.
struct Port {
  std::string name;
  DType dtype = DType::F32;
  /// kVariableSize where the size is known only at run time.
  std::vector<int64_t> shape;
  /// The name or formula of each variable dimension, and an empty string for each fixed one.
  std::vector<std::string> dimensionNames;

  /// "f32[batch, 3, 224, 224]"
  std::string typeString() const;
};

struct Signature {
  explicit Signature(const format::ProgramT& program);

  /// Puts named tensors in the order of the inputs. Throws InputError for a missing or unknown name.
  std::vector<Tensor> arrange(const std::map<std::string, Tensor>& named) const;

  /// Throws InputError unless the number of tensors, their dtypes, ranks and fixed sizes are the inputs'.
  void check(std::span<const Tensor> tensors) const;

  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

}  // namespace kiln::runtime
