#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "support/atomic_file.h"

// As much of the ZIP format as .npz files use: stored and deflated members, and 64-bit sizes.

namespace kiln::cli {

/// Calls `visit` with each member. Throws InputError for a damaged or unsupported archive.
void readZip(std::string_view archive,
             const std::function<void(std::string_view name, std::string_view contents)>& visit);

/// Writes an uncompressed archive, which appears at its path on finish().
class ZipWriter {
 public:
  explicit ZipWriter(const std::string& path) : file_(path) {}

  void add(std::string_view name, std::string_view contents);
  void finish();

 private:
  AtomicFile file_;
  std::string directory_;
  uint64_t memberCount_ = 0;
};

}  // namespace kiln::cli
