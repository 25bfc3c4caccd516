#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "support/descriptor.h"

namespace kiln {

/// A regular file that is open for reading, and that someone else may be writing.
/// Failures are InputErrors that name the path and the cause.
class InputFile {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  const Descriptor& descriptor() const { return file_; }
  /// As it was on opening.
  const struct stat& status() const { return status_; }
  uint64_t size() const { return status_.st_size; }

  /// Safe for many threads.
  void read(uint64_t offset, std::span<std::byte> destination) const;
  /// Its start and its end, which are enough for kindOfFile.
  std::string sample() const;

  /// Throws if this is another file than `earlier` describes, or has been written to since.
  void checkUnchangedSince(const struct stat& earlier) const;
  void checkUnchanged() const { checkUnchangedSince(status_); }

 private:
  [[noreturn]] void fail(std::string_view cause) const;

  std::string path_;
  Descriptor file_;
  struct stat status_{};
};

}  // namespace kiln
