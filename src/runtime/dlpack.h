#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <string_view>

#include "support/tensor.h"

namespace kiln::runtime {

DLDataType toDlpack(DType dtype);

/// A view of the caller's tensor. Throws an InputError that names the input if it is malformed, is not in
/// host memory or has a dtype that TensorKiln lacks.
Tensor viewDlpack(const DLTensor& tensor, std::string_view inputName);

struct DlpackDeleter {
  void operator()(DLManagedTensor* tensor) const { tensor->deleter(tensor); }
};
using OwnedDlpack = std::unique_ptr<DLManagedTensor, DlpackDeleter>;

/// Shares the tensor's memory.
OwnedDlpack toDlpack(Tensor tensor);

}  // namespace kiln::runtime
