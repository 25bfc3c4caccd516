#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "support/descriptor.h"

namespace kiln {

/// A file that appears whole or not at all. Until commit(), whatever is at the path stays as it is, and
/// whoever has the old file open or mapped keeps it afterwards too. That holds through a power cut as well.
/// Failures are InputErrors that name the path and the cause.
class AtomicFile {
 public:
  /// An empty path makes a file that lives in memory and never gets a name. A symbolic link is followed.
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void append(std::span<const std::byte> bytes);
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }
  /// Returns once the file and its name are on the disk.
  void commit();

  uint64_t size() const { return size_; }
  const Descriptor& descriptor() const { return file_; }

 private:
  [[noreturn]] void fail(std::string_view cause) const;
  std::string resolveDestination() const;
  void openBesideDestination();
  void flush(const Descriptor& file) const;

  std::string path_;
  std::string destination_;
  /// Empty while the file has no name.
  std::string temporaryPath_;
  Descriptor file_;
  uint64_t size_ = 0;
  /// The disk has been asked to take this much.
  uint64_t sentSize_ = 0;
};

void writeFileAtomically(const std::string& path, std::span<const std::byte> bytes);
void writeFileAtomically(const std::string& path, std::string_view text);

}  // namespace kiln
