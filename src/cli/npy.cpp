#include "cli/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "cli/text.h"
#include "cli/zip.h"
#include "support/atomic_file.h"
#include "support/error.h"
#include "support/mapped_file.h"

namespace kiln::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kSuffix = ".npy";
constexpr size_t kHeaderAlignment = 64;

/// "f4"
std::string typeCode(DType dtype) {
  if (dtype == DType::Bool) return "b1";
  if (dtype == DType::BF16) return "V2";
  return fmt::format("{}{}", longName(dtype).front(), byteSize(dtype));
}

DType parseDescription(std::string_view description) {
  for (int number = 0; number <= static_cast<int>(DType::F64) && !description.empty(); ++number) {
    if (description.substr(1) == typeCode(static_cast<DType>(number))) return static_cast<DType>(number);
  }
  throw InputError("its dtype {} is not supported", quote(description));
}

/// The header is a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
std::string_view textAfterKey(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) throw InputError("its header lacks {}", quote(key));
  return trim(header.substr(colon + 1));
}

std::string_view enclosed(std::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) throw InputError("its header is malformed");
  return text.substr(1, end - 1);
}

Tensor::Dims parseShape(std::string_view header) {
  Tensor::Dims shape;
  for (const std::string_view item : splitList(enclosed(textAfterKey(header, "shape"), '(', ')'))) {
    const std::optional<int64_t> size = parseSize(item);
    if (!size) throw InputError("its shape holds {}", quote(item));
    shape.push_back(*size);
  }
  return shape;
}

/// Takes the header off the front of `file`.
std::string_view takeHeader(std::string_view& file) {
  constexpr size_t kLengthOffset = kMagic.size() + 2;
  if (!file.starts_with(kMagic)) throw InputError("it is not in NumPy's .npy or .npz format");
  uint32_t length = 0;
  if (file.size() < kLengthOffset + sizeof(length)) throw InputError("it is cut short");
  const size_t lengthBytes = file[kMagic.size()] == 1 ? 2 : 4;
  std::memcpy(&length, file.data() + kLengthOffset, lengthBytes);
  file.remove_prefix(kLengthOffset + lengthBytes);
  if (file.size() < length) throw InputError("it is cut short");
  const std::string_view header = file.substr(0, length);
  file.remove_prefix(length);
  return header;
}

void checkDataFits(DType dtype, const Tensor::Dims& shape, size_t available) {
  if (std::ranges::count(shape, 0) > 0) return;
  auto room = static_cast<int64_t>(available) / byteSize(dtype);
  for (const int64_t size : shape) room /= size;
  if (room == 0) throw InputError("it is cut short");
}

/// Returns a row-major copy, so that the file can change and runs do not pay for a conversion.
Tensor parseNpy(std::string_view file) {
  const std::string_view header = takeHeader(file);
  const std::string_view value = textAfterKey(header, "descr");
  if (value.starts_with('[')) throw InputError("structured arrays are not supported");
  const char quoteMark = value.starts_with('"') ? '"' : '\'';
  const std::string_view description = enclosed(value, quoteMark, quoteMark);
  const DType dtype = parseDescription(description);
  const Tensor::Dims shape = parseShape(header);
  checkDataFits(dtype, shape, file.size());

  Tensor::Dims strides;
  if (textAfterKey(header, "fortran_order").starts_with("True")) {
    strides = rowMajorStrides({shape.rbegin(), shape.rend()});
    std::ranges::reverse(strides);
  }
  Tensor tensor = Tensor::allocate(dtype, shape);
  Tensor(dtype, shape, file.data(), nullptr, strides).copyTo(tensor.mutableData());
  if (description.starts_with('>')) {
    const int64_t width = byteSize(dtype);
    std::byte* const end = tensor.mutableData() + tensor.byteCount();
    for (std::byte* at = tensor.mutableData(); at != end; at += width) std::reverse(at, at + width);
  }
  return tensor;
}

std::map<std::string, Tensor> parseNpz(std::string_view file) {
  std::map<std::string, Tensor> tensors;
  readZip(file, [&](std::string_view name, std::string_view contents) {
    if (!name.ends_with(kSuffix)) throw InputError("it holds {}, which is not a .npy file", quote(name));
    name.remove_suffix(kSuffix.size());
    try {
      tensors.emplace(name, parseNpy(contents));
    } catch (const InputError& error) {
      throw InputError("array {}: {}", quote(name), error.what());
    }
  });
  return tensors;
}

std::string headerFor(const Tensor& tensor) {
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", typeCode(tensor.dtype()),
                  fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  const size_t unpadded = kMagic.size() + 4 + header.size() + 1;
  header += std::string(-unpadded % kHeaderAlignment, ' ') + '\n';
  const std::string versionAndLength{1, 0, static_cast<char>(header.size()),
                                     static_cast<char>(header.size() >> 8)};
  return std::string(kMagic) + versionAndLength + header;
}

std::string encodeNpy(const Tensor& tensor) {
  std::string file = headerFor(tensor);
  const size_t headerSize = file.size();
  file.resize(headerSize + tensor.byteCount());
  tensor.copyTo(reinterpret_cast<std::byte*>(file.data() + headerSize));
  return file;
}

}  // namespace

std::map<std::string, Tensor> readTensors(const std::string& path) {
  const auto mapped = MappedFile::open(path);
  const std::string_view file(reinterpret_cast<const char*>(mapped->bytes().data()), mapped->bytes().size());
  try {
    if (file.starts_with("PK")) return parseNpz(file);
    return {{"", parseNpy(file)}};
  } catch (const InputError& error) {
    throw InputError("cannot read {}: {}", quote(path), error.what());
  }
}

void writeNpy(const std::string& path, const Tensor& tensor) { writeFileAtomically(path, encodeNpy(tensor)); }

void writeNpz(const std::string& path, const std::map<std::string, Tensor>& tensors) {
  ZipWriter archive(path);
  for (const auto& [name, tensor] : tensors) archive.add(name + std::string(kSuffix), encodeNpy(tensor));
  archive.finish();
}

}  // namespace kiln::cli
