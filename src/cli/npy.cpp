#include "cli/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "cli/text.h"
#include "cli/zip.h"
#include "support/atomic_file.h"
#include "support/error.h"
#include "support/file_bytes.h"
#include "support/file_kind.h"

namespace kiln::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kSuffix = ".npy";
constexpr size_t kHeaderAlignment = 64;
constexpr size_t kMaxHeaderBytes = 65535;
/// As in NumPy.
constexpr size_t kMaxRank = 64;

class PlainFile : public Contents {
 public:
  explicit PlainFile(std::string_view bytes) : rest_(std::as_bytes(std::span(bytes))) {}

  uint64_t remaining() const override { return rest_.size(); }

  void read(std::span<std::byte> destination) override {
    std::ranges::copy(rest_.first(destination.size()), destination.begin());
    rest_ = rest_.subspan(destination.size());
  }

 private:
  std::span<const std::byte> rest_;
};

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
    // Python 2 wrote 3L.
    const std::optional<int64_t> size =
        parseSize(item.substr(0, item.size() - (item.ends_with('L') ? 1 : 0)));
    if (!size) throw InputError("its shape holds {}", quote(item));
    shape.push_back(*size);
  }
  if (shape.size() > kMaxRank)
    throw InputError("it has {} axes, and the limit is {}", shape.size(), kMaxRank);
  return shape;
}

std::string take(Contents& file, size_t count) {
  if (file.remaining() < count) throw InputError("it is cut short");
  std::string bytes(count, '\0');
  file.read(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string takeHeader(Contents& file) {
  if (take(file, kMagic.size()) != kMagic) throw InputError("it is not in NumPy's .npy format");
  const std::string lengthBytes = take(file, take(file, 2).front() == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, lengthBytes.data(), lengthBytes.size());
  if (length > kMaxHeaderBytes)
    throw InputError("its header has {} bytes, and the limit is {}", length, kMaxHeaderBytes);
  return take(file, length);
}

struct Layout {
  DType dtype = DType::F32;
  Tensor::Dims shape;
  bool isBigEndian = false;
  bool isColumnMajor = false;
};

Layout parseHeader(std::string_view header) {
  const std::string_view value = textAfterKey(header, "descr");
  if (value.starts_with('[')) throw InputError("structured arrays are not supported");
  const char quoteMark = value.starts_with('"') ? '"' : '\'';
  const std::string_view description = enclosed(value, quoteMark, quoteMark);
  return {parseDescription(description), parseShape(header), description.starts_with('>'),
          textAfterKey(header, "fortran_order").starts_with("True")};
}

uint64_t countBytes(const Layout& layout, uint64_t available) {
  uint64_t bytes = std::ranges::count(layout.shape, 0) > 0 ? 0 : byteSize(layout.dtype);
  bool fits = true;
  for (const int64_t size : layout.shape) fits = fits && !__builtin_mul_overflow(bytes, size, &bytes);
  if (!fits || bytes > available) throw InputError("it is cut short");
  return bytes;
}

/// Returns a row-major copy, so that the file can change and runs do not pay for a conversion.
Tensor readElements(Contents& file, const Layout& layout) {
  const uint64_t byteCount = countBytes(layout, file.remaining());
  Tensor::Dims stored = layout.shape;
  if (layout.isColumnMajor) std::ranges::reverse(stored);
  Tensor tensor = Tensor::allocate(layout.dtype, stored);
  const std::span bytes(tensor.mutableData(), byteCount);
  file.read(bytes);
  const size_t width = byteSize(layout.dtype);
  for (size_t at = 0; layout.isBigEndian && at < bytes.size(); at += width) {
    std::ranges::reverse(bytes.subspan(at, width));
  }
  // NumPy takes any byte but 0 as true.
  if (layout.dtype == DType::Bool) {
    for (std::byte& byte : bytes) byte = std::min(byte, std::byte{1});
  }
  if (!layout.isColumnMajor) return tensor;
  return tensor.view(layout.shape, {tensor.strides().rbegin(), tensor.strides().rend()}).contiguous();
}

Tensor readMember(Contents& member) {
  const Layout layout = parseHeader(takeHeader(member));
  if (countBytes(layout, member.remaining()) < member.remaining())
    throw InputError("it is longer than its shape needs");
  return readElements(member, layout);
}

std::map<std::string, Tensor> parseNpz(std::string_view file) {
  std::map<std::string, Tensor> tensors;
  readZip(file, [&](std::string_view name, Contents& member) {
    if (!hasExtension(name, kSuffix)) throw InputError("it holds {}, which is not a .npy file", quote(name));
    name.remove_suffix(kSuffix.size());
    try {
      if (!tensors.emplace(name, readMember(member)).second) throw InputError("it is there twice");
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

std::map<std::string, Tensor> parseTensors(std::string_view file) {
  if (file.starts_with("PK")) return parseNpz(file);
  if (!file.starts_with(kMagic))
    throw InputError("this is not a .npy or .npz file: {}", describe(kindOfFile(file)));
  PlainFile contents(file);
  return {{"", readElements(contents, parseHeader(takeHeader(contents)))}};
}

std::map<std::string, Tensor> readTensors(const std::string& path) {
  const auto mapped = FileBytes::read(path);
  const std::string_view file = mapped->text();
  try {
    return parseTensors(file);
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
