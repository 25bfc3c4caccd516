#include "frontend/onnx/tensor_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "frontend/onnx/model_reader.h"
#include "frontend/onnx/wire.h"
#include "ops/quantization/packed_blocks.h"
#include "sym/expr.h"

namespace kiln::frontend::onnx {

struct TensorFields {
  Tensor::Dims shape;
  int64_t elementType = 0;
  std::optional<std::string_view> raw;
  /// The pieces of float_data or double_data, joined.
  std::string reals;
  std::vector<int64_t> integers;
  bool isExternal = false;
  std::map<std::string_view, std::string_view> external;
};

namespace {

namespace fs = std::filesystem;

/// Sparse tensors are stored dense, and a few bytes of model must not ask for all of memory.
constexpr int64_t kMaxSparseBytes = int64_t{1} << 31;

void readEntry(std::string_view message, std::map<std::string_view, std::string_view>& entries) {
  std::array<std::string_view, 2> entry;
  for (Fields field(message); field.next();) {
    if (field.number() <= entry.size()) entry.at(field.number() - 1) = field.bytes();
  }
  entries[entry[0]] = entry[1];
}

TensorFields readFields(std::string_view message) {
  TensorFields tensor;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: field.appendIntegers(tensor.shape); break;
      case 2: tensor.elementType = field.integer(); break;
      case 4: tensor.reals += field.fixedWidthBytes(sizeof(float)); break;
      case 10: tensor.reals += field.fixedWidthBytes(sizeof(double)); break;
      case 5:
      case 7:
      case 11: field.appendIntegers(tensor.integers); break;
      case 9: tensor.raw = field.bytes(); break;
      case 13: readEntry(field.bytes(), tensor.external); break;
      case 14: tensor.isExternal = field.integer() == 1; break;
    }
  }
  return tensor;
}

int64_t countElements(const Tensor::Dims& shape) {
  if (shape.size() > kMaxRank) throw ModelError("has {} axes, and the limit is {}", shape.size(), kMaxRank);
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) ||
        count > sym::kMaxSize) {
      throw ModelError("has the impossible shape [{}]", fmt::join(shape, ", "));
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

void checkAmount(const Tensor::Dims& shape, size_t needed, size_t present, std::string_view unit) {
  if (needed == present) return;
  throw ModelError("has the shape [{}], which needs {} {}, but holds {}", fmt::join(shape, ", "), needed,
                   unit, present);
}

size_t externalNumber(const TensorFields& fields, std::string_view key, size_t fallback) {
  if (!fields.external.contains(key)) return fallback;
  const std::string_view text = fields.external.at(key);
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) throw ModelError("has the external {} {}", key, quote(text));
  return number;
}

bool isInside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// The folder "blobs" that holds the file, directly or in a shard named by two hexadecimal digits.
std::optional<fs::path> blobStoreOf(const fs::path& file) {
  fs::path folder = file.parent_path();
  const std::string name = folder.filename();
  if (name.size() == 2 && name.find_first_not_of("0123456789abcdef") == std::string::npos)
    folder = folder.parent_path();
  return folder.filename() == "blobs" ? std::optional(folder) : std::nullopt;
}

/// A hub's cache may have a store for each repository, and beside those one that they all share.
bool areInOneCache(const fs::path& a, const fs::path& b) {
  const auto isSharedBy = [](const fs::path& shared, const fs::path& own) {
    const fs::path repository = own.parent_path();
    return repository.filename().string().starts_with("models--") &&
           repository.parent_path() == shared.parent_path();
  };
  const auto first = blobStoreOf(a);
  const auto second = blobStoreOf(b);
  return first && second && (first == second || isSharedBy(*first, *second) || isSharedBy(*second, *first));
}

/// Links may lead only to the model's folder or, where the model is itself a link, to the folder or the
/// cache of its target. The Hugging Face cache keeps a model and its data so.
fs::path resolveExternal(const fs::path& model, std::string_view location) {
  const fs::path relative = fs::path(location).lexically_normal();
  if (location.empty() || location.find('\0') != std::string_view::npos || relative.is_absolute() ||
      *relative.begin() == "..") {
    throw ModelError("keeps its data in {}, which is not in the model's folder", quote(location));
  }
  try {
    const fs::path folder = fs::canonical(fs::absolute(model).parent_path());
    fs::path file = fs::canonical(folder / relative);
    const fs::path target = fs::canonical(model);
    if (isInside(file, folder) || file.parent_path() == target.parent_path()) return file;
    if (fs::is_symlink(model) && areInOneCache(file, target)) return file;
  } catch (const fs::filesystem_error& error) {
    throw ModelError("keeps its data in {}, which cannot be read: {}", quote(location),
                     error.code().message());
  }
  throw ModelError("keeps its data in {}, which links out of the model's folder", quote(location));
}

template <typename Action>
auto withExternalErrors(const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    throw ModelError("has external data, but {}", error.what());
  }
}

std::string_view elementTypeName(int64_t elementType) {
  static constexpr std::array kNames{
      "undefined",      "float32",    "uint8",          "int8",       "uint16",    "int16",
      "int32",          "int64",      "string",         "bool",       "float16",   "float64",
      "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
      "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
      "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"};
  if (elementType < 0 || elementType >= std::ssize(kNames)) {
    throw ModelError("has the unknown element type {}", elementType);
  }
  return kNames.at(elementType);
}

}  // namespace

DType dtypeOf(int64_t elementType) {
  const std::string_view name = elementTypeName(elementType);
  if (const auto dtype = parseDType(name)) return *dtype;
  throw ModelError("has the element type {}, which is not supported{}", name,
                   ops::packedBits(name) ? " except in an initializer that is dequantised or cast" : "");
}

bool hasNarrowType(const StoredTensor& stored) {
  if (stored.isSparse) return false;
  int64_t elementType = 0;
  for (Fields field(stored.message); field.next();) {
    if (field.number() == 2) elementType = field.integer();
  }
  return ops::packedBits(elementTypeName(elementType)).has_value();
}

PackedTensor TensorReader::readPacked(const StoredTensor& stored) {
  TensorFields fields = readFields(stored.message);
  const std::string_view type = elementTypeName(fields.elementType);
  const int64_t bytes = (countElements(fields.shape) * ops::packedBits(type).value() + 7) / 8;
  Tensor::Dims shape = std::exchange(fields.shape, {bytes});
  return {type, std::move(shape), readElements(std::move(fields), DType::U8)};
}

Tensor TensorReader::read(const StoredTensor& stored) {
  return stored.isSparse ? readSparse(stored.message) : readDense(stored.message);
}

Tensor TensorReader::readDense(std::string_view message) {
  TensorFields fields = readFields(message);
  const DType dtype = dtypeOf(fields.elementType);
  return readElements(std::move(fields), dtype);
}

Tensor TensorReader::readElements(TensorFields fields, DType dtype) {
  const size_t count = countElements(fields.shape);
  const size_t bytes = count * byteSize(dtype);
  if (fields.isExternal) {
    const std::string_view location = fields.external["location"];
    const auto file = openExternal(location);
    const size_t offset = externalNumber(fields, "offset", 0);
    checkAmount(fields.shape, bytes, externalNumber(fields, "length", bytes), "bytes");
    if (offset > file->size() || bytes > file->size() - offset) {
      throw ModelError("needs {} bytes at offset {} of {}, which has only {}", bytes, offset, quote(location),
                       file->size());
    }
    return {dtype, fields.shape, withExternalErrors([&] { return file->fetch(offset, bytes).data(); }), file};
  }
  if (fields.raw) {
    checkAmount(fields.shape, bytes, fields.raw->size(), "bytes");
    return {dtype, fields.shape, fields.raw->data(), owner_};
  }
  if (dtype == DType::F32 || dtype == DType::F64) {
    checkAmount(fields.shape, bytes, fields.reals.size(), "bytes");
    const auto reals = std::make_shared<const std::string>(std::move(fields.reals));
    return {dtype, fields.shape, reals->data(), reals};
  }
  checkAmount(fields.shape, count, fields.integers.size(), "elements");
  // A 16-bit float is stored as its bits.
  const Tensor stored =
      Tensor::fromIntegers(isFloat(dtype) ? DType::U16 : dtype, fields.shape, fields.integers);
  return {dtype, fields.shape, stored.data(), stored.owner()};
}

Tensor TensorReader::readSparse(std::string_view message) {
  Tensor values;
  std::vector<int64_t> indices;
  Tensor::Dims shape;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) values = readDense(field.bytes());
    if (field.number() == 2) indices = readDense(field.bytes()).toIntegers();
    if (field.number() == 3) field.appendIntegers(shape);
  }
  const int64_t width = byteSize(values.dtype());
  const int64_t total = countElements(shape);
  sparseBytes_ += total * width;
  if (sparseBytes_ > kMaxSparseBytes)
    throw ModelError("is sparse, and takes the model's sparse tensors past {} bytes", kMaxSparseBytes);
  // An element has one row-major position, or one coordinate per axis.
  const Tensor::Dims extents = std::ssize(indices) == values.elementCount() ? Tensor::Dims{total} : shape;
  checkAmount(shape, values.elementCount() * extents.size(), indices.size(), "indices");
  Tensor dense = Tensor::allocate(values.dtype(), shape);
  std::memset(dense.mutableData(), 0, dense.byteCount());
  auto index = indices.begin();
  for (int64_t i = 0; i < values.elementCount(); ++i) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      if (*index < 0 || *index >= extent)
        throw ModelError("has the sparse index {}, which is out of range", *index);
      position = position * extent + *index++;
    }
    std::memcpy(dense.mutableData() + position * width, values.data() + i * width, width);
  }
  return dense;
}

std::shared_ptr<FileCopy> TensorReader::openExternal(std::string_view location) {
  if (!modelPath_) {
    throw ModelError("keeps its data in the file {}\n  hint: import the model by its path", quote(location));
  }
  if (const auto found = files_->find(location); found != files_->end()) return found->second;
  const fs::path path = resolveExternal(*modelPath_, location);
  return (*files_)[location] = withExternalErrors([&] { return std::make_shared<FileCopy>(path); });
}

std::set<std::string> TensorReader::filesRead() const {
  std::set<std::string> paths;
  for (const auto& [location, file] : *files_) paths.insert(file->path());
  return paths;
}

std::optional<std::string> TensorReader::externalFileOf(const StoredTensor& stored) const {
  if (stored.isSparse || !modelPath_) return std::nullopt;
  try {
    std::map<std::string_view, std::string_view> entries;
    for (Fields field(stored.message); field.next();) {
      if (field.number() == 13) readEntry(field.bytes(), entries);
    }
    if (!entries.contains("location")) return std::nullopt;
    const auto known = files_->find(entries["location"]);
    if (known != files_->end()) return known->second->path();
    return resolveExternal(*modelPath_, entries["location"]);
  } catch (const ModelError&) {
    return std::nullopt;  // A tensor that is not needed may be wrong.
  }
}

}  // namespace kiln::frontend::onnx
