#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "format/program_generated.h"
#include "format/trailer.h"
#include "support/mapped_file.h"

namespace kiln::format {

/// A compiled model: an ELF library followed by a program, weights and a trailer.
/// Nothing here runs its code. Copies share one mapping. Failures are ArtifactErrors.
class Artifact {
 public:
  static Artifact open(const std::string& path);

  /// Checks the checksums of the code and the program, and verifies the program.
  /// `path` is for messages, and is empty for a file in memory.
  Artifact(std::shared_ptr<const MappedFile> file, std::string path);

  const ProgramT& program() const { return *program_; }
  std::span<const std::byte> code() const { return bytesOf(trailer_.code); }
  /// Page-aligned, and followed by kSlackBytes of readable memory.
  std::span<const std::byte> weights() const { return bytesOf(trailer_.weights); }
  /// The whole file.
  std::span<const std::byte> bytes() const { return file_->bytes(); }
  const Trailer& trailer() const { return trailer_; }

  /// How messages name it: the quoted path, or "the compiled model".
  std::string label() const;

  /// Reads all the weights, which opening does not, and throws if their checksum is wrong.
  void checkWeights() const;

  /// Atomic, and safe even when `path` is this or another loaded artifact.
  void save(const std::string& path) const;

 private:
  std::span<const std::byte> bytesOf(const Part& part) const {
    return bytes().subspan(part.offset, part.size);
  }
  [[noreturn]] void damaged(std::string_view how) const;
  void readTrailer();
  void readProgram();

  std::shared_ptr<const MappedFile> file_;
  std::string path_;
  Trailer trailer_;
  std::shared_ptr<const ProgramT> program_;
};

}  // namespace kiln::format
