#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "frontend/onnx/model.h"
#include "support/mapped_file.h"
#include "support/tensor.h"

namespace kiln::frontend::onnx {

/// The dtype for a TensorProto.DataType. Throws a ModelError that continues a sentence: "has the ...".
DType dtypeOf(int64_t elementType);

/// Decodes the tensors of one model. Raw and external data are not copied.
class TensorReader {
 public:
  /// `owner` keeps the model's bytes alive. Without a path there can be no external data.
  TensorReader(std::shared_ptr<const void> owner, std::optional<std::string> modelPath, FileOpener open)
      : owner_(std::move(owner)), modelPath_(std::move(modelPath)), open_(std::move(open)) {}

  /// Throws a ModelError that continues a sentence whose subject is the tensor.
  Tensor read(const StoredTensor& stored);

 private:
  Tensor readDense(std::string_view message);
  Tensor readSparse(std::string_view message);
  std::shared_ptr<const MappedFile> openExternal(std::string_view location);

  std::shared_ptr<const void> owner_;
  std::optional<std::string> modelPath_;
  FileOpener open_;
  std::map<std::string_view, std::shared_ptr<const MappedFile>> files_;
  int64_t sparseBytes_ = 0;
};

}  // namespace kiln::frontend::onnx
