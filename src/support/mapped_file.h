#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace kiln {

class Descriptor;

/// A whole file, mapped read-only. It stays valid when the file is deleted or another is renamed over it.
class MappedFile {
 public:
  /// Throws an InputError that names the path and the cause.
  static std::shared_ptr<const MappedFile> open(const std::string& path);
  /// Maps a file that is already open. `path` is for messages.
  static std::shared_ptr<const MappedFile> map(const Descriptor& file, const std::string& path);

  MappedFile() = default;
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  /// Starts on a page boundary.
  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace kiln
