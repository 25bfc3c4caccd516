#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace kiln {

class Descriptor;

/// A whole file, mapped read-only. It stays valid when the file is deleted or another is renamed over it.
class MappedFile {
 public:
  /// Throws an InputError that names the path and the cause.
  static std::shared_ptr<const MappedFile> open(const std::string& path);
  /// The same for a copy in memory, which also stays valid when the file is written over.
  static std::shared_ptr<const MappedFile> copy(const std::string& path);
  /// Maps a file that is already open. `path` is for messages.
  static std::shared_ptr<const MappedFile> map(const Descriptor& file, const std::string& path);

  MappedFile() = default;
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  /// Starts on a page boundary.
  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }

 private:
  std::span<std::byte> bytes_;
};

using FileOpener = std::function<std::shared_ptr<const MappedFile>(const std::string& path)>;

}  // namespace kiln
