#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "support/file_bytes.h"
#include "support/huge_pages.h"

namespace kiln {

class InputFile;

/// A private copy of the parts of a file that have been asked for, all from one version of it.
/// It holds no descriptor, since a model may have thousands of files.
class FileCopy {
 public:
  /// Once the copies in a process come to this, further parts go to nameless temporary files if those can be
  /// had. So a model that is larger than the memory can still be compiled.
  static constexpr uint64_t kMostBytesInMemory = uint64_t{2} << 30;

  /// Throws an InputError that names the path and the cause.
  explicit FileCopy(std::string path, uint64_t mostBytesInMemory = kMostBytesInMemory);
  FileCopy(const FileCopy&) = delete;
  FileCopy& operator=(const FileCopy&) = delete;
  ~FileCopy();

  const std::string& path() const { return path_; }
  uint64_t size() const { return contents_->bytes().size(); }
  /// Zeros where nothing has been fetched.
  const FileBytes& contents() const { return *contents_; }

  /// The range must lie in the file, and the result lasts as long as this. Throws an InputError if a part is
  /// still to be read and the file has changed.
  std::span<const std::byte> fetch(uint64_t offset, uint64_t count);

 private:
  void copyData(const InputFile& file, uint64_t begin, uint64_t end);
  void copyToMemory(const InputFile& file, uint64_t begin, uint64_t end);
  bool copyToDisk(const InputFile& file, uint64_t begin, uint64_t end);

  std::string path_;
  uint64_t mostBytesInMemory_;
  struct stat opened_{};
  std::shared_ptr<FileBytes> contents_;
  /// For each huge page.
  std::vector<bool> isFetched_;
  PageSupply pages_;
  uint64_t bytesInMemory_ = 0;
};

}  // namespace kiln
