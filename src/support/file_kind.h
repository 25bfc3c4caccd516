#pragma once

#include <string>
#include <string_view>

namespace kiln {

/// Files that people have in the place of the one they meant.
enum class FileKind {
  Unknown,
  Empty,
  LfsPointer,
  WebPage,
  Json,
  Utf16Text,
  Gzip,
  Zip,
  Elf,
  NumPy,
  Pickle,
  Checkpoint,
  TorchScript,
  ExportedProgram,
  Safetensors,
  Gguf,
  Hdf5,
  TensorFlowLite,
  OpenVino,
};

/// A guess, for the message about a file that could not be read.
FileKind kindOfFile(std::string_view bytes);

/// "it is a Git LFS pointer", perhaps with a hint on the next line.
std::string describe(FileKind kind);

/// In upper or lower case. `extension` starts with its dot.
bool hasExtension(std::string_view path, std::string_view extension);

}  // namespace kiln
