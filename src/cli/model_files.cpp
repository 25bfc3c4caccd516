#include "cli/model_files.h"

#include <filesystem>

#include "cli/commands.h"
#include "cli/python_readers.h"
#include "frontend/text_import.h"
#include "support/file_kind.h"
#include "support/mapped_file.h"

namespace kiln::cli {

void checkPyTorchFile(const std::string& path) {
  const auto file = MappedFile::open(path);
  const FileKind kind = kindOfFile(file->text());
  if (kind == FileKind::TorchScript || kind == FileKind::ExportedProgram || kind == FileKind::Zip) return;
  throw ModelError("{} is not a PyTorch model: {}", quote(path), describe(kind));
}

ir::Module importModel(const std::string& path, const frontend::ImportOptions& options) {
  if (!hasExtension(path, ".pt2") && !hasExtension(path, ".pt")) return frontend::importFile(path, options);
  checkPyTorchFile(path);
  if (pythonReaders.readPyTorch == nullptr) {
    throw Error(
        "{} is a PyTorch model, which this executable cannot read without Python\n"
        "  hint: use the `kiln` command that pip installs, or `python -m tensorkiln`",
        quote(path));
  }
  return pythonReaders.readPyTorch(path, options);
}

void refuseToReplace(const std::string& source, const std::string& output, std::string_view option) {
  std::error_code eitherIsMissing;
  if (std::filesystem::equivalent(output, source, eitherIsMissing))
    throw UsageError("the output {} would replace {}; choose another with {}", quote(output), quote(source),
                     option);
}

}  // namespace kiln::cli
