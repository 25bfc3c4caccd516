#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "support/atomic_file.h"

// As much of the ZIP format as .npz files use: stored and deflated members, and 64-bit sizes.
//
// No library of Debian 12 can take its place in a wheel. Minizip 1.1 misreads the 64-bit fields, libzip has
// no static form and needs OpenSSL, and libarchive needs Nettle, which is under the LGPL.

namespace kiln::cli {

/// The contents of a file or of an archive's member, which are read in order. Failures are InputErrors.
class Contents {
 public:
  Contents() = default;
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;
  virtual ~Contents() = default;

  virtual uint64_t remaining() const = 0;
  /// Takes at most remaining() bytes. A member's checksum is checked as its last byte is read.
  virtual void read(std::span<std::byte> destination) = 0;
};

/// Calls `visit` with each member. Nothing is unpacked until it is read, and no member claims more than its
/// packed bytes could hold. Throws InputError for a damaged or unsupported archive.
void readZip(std::string_view archive, const std::function<void(std::string_view name, Contents&)>& visit);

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
