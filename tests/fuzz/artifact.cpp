// Any bytes are an artifact or an ArtifactError. Checksums would stop every change at the door, so they are
// made right first.

#include "format/artifact.h"

#include <cstring>

#include "format/compression.h"
#include "format/kernel_abi.h"
#include "support/atomic_file.h"
#include "support/error.h"

namespace kiln::format {
namespace {

/// The program also stands in for the code and the weights.
std::string fileAround(std::string_view program) {
  const Part all{0, program.size()};
  const Trailer trailer{all, all, all};
  return std::string(program) + std::string(kSlackBytes, '\0') +
         std::string(reinterpret_cast<const char*>(&trailer), sizeof(trailer));
}

void repairChecksums(std::string& file) {
  if (file.size() < sizeof(Trailer)) return;
  char* const end = &file[file.size() - sizeof(Trailer)];
  Trailer trailer;
  std::memcpy(&trailer, end, sizeof(trailer));
  for (Part* part : {&trailer.code, &trailer.program}) {
    if (part->offset > file.size()) continue;
    const std::string_view bytes = std::string_view(file).substr(part->offset, part->size);
    part->checksum = checksum(std::as_bytes(std::span(bytes)));
  }
  trailer.partsChecksum = checksumOfParts(trailer);
  std::memcpy(end, &trailer, sizeof(trailer));
}

/// The input is a whole file if it ends as one does, and otherwise a program.
void read(std::string_view input) {
  std::string bytes =
      input.ends_with({kMagic.data(), kMagic.size()}) ? std::string(input) : fileAround(input);
  repairChecksums(bytes);
  AtomicFile file("");
  file.append(bytes);
  const Artifact artifact(FileBytes::map(file.descriptor(), file.size()), "");
  for (const auto& code : artifact.program().device_code) {
    decompress(code->binary);
    decompress(code->text);
  }
  artifact.checkWeights();
}

}  // namespace
}  // namespace kiln::format

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    kiln::format::read({reinterpret_cast<const char*>(data), size});
  } catch (const kiln::ArtifactError&) {
    return 0;
  }
  return 0;
}
