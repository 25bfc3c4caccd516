#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "frontend/onnx/model.h"
#include "support/file_copy.h"
#include "support/tensor.h"

namespace kiln::frontend::onnx {

struct TensorFields;

/// The dtype for a TensorProto.DataType. Throws a ModelError that continues a sentence: "has the ...".
DType dtypeOf(int64_t elementType);

/// Whether its elements are integers of under 8 bits, or floats of 8 or 4.
bool hasNarrowType(const StoredTensor& stored);

/// A tensor of a narrow type, as it is stored.
struct PackedTensor {
  /// As in ONNX: "int4".
  std::string_view type;
  Tensor::Dims shape;
  Tensor bytes;
};

/// Decodes the tensors of one model. Raw data is not copied, and external data only once, by all the
/// copies of a reader together.
class TensorReader {
 public:
  /// `owner` keeps the model's bytes alive. Without a path there can be no external data.
  TensorReader(std::shared_ptr<const void> owner, std::optional<std::string> modelPath)
      : owner_(std::move(owner)), modelPath_(std::move(modelPath)) {}

  /// Throws a ModelError that continues a sentence whose subject is the tensor.
  Tensor read(const StoredTensor& stored);
  /// The same for one that hasNarrowType.
  PackedTensor readPacked(const StoredTensor& stored);

  std::set<std::string> filesRead() const;
  /// Nothing unless the tensor is dense, and has its data in a file that it may use.
  std::optional<std::string> externalFileOf(const StoredTensor& stored) const;

 private:
  /// By location.
  using Files = std::map<std::string_view, std::shared_ptr<FileCopy>>;

  Tensor readDense(std::string_view message);
  Tensor readElements(TensorFields fields, DType dtype);
  Tensor readSparse(std::string_view message);
  std::shared_ptr<FileCopy> openExternal(std::string_view location);

  std::shared_ptr<const void> owner_;
  std::optional<std::string> modelPath_;
  std::shared_ptr<Files> files_ = std::make_shared<Files>();
  int64_t sparseBytes_ = 0;
};

}  // namespace kiln::frontend::onnx
