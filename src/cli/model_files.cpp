#include "cli/model_files.h"

#include "cli/commands.h"
#include "frontend/text_import.h"
#include "support/file_kind.h"
#include "support/input_file.h"
#include "support/protected_files.h"

namespace kiln::cli {

void checkPyTorchFile(const std::string& path) {
  const FileKind kind = kindOfFile(InputFile(path).sample());
  if (kind == FileKind::TorchScript || kind == FileKind::ExportedProgram || kind == FileKind::Zip) return;
  throw ModelError("{} is not a PyTorch model: {}", quote(path), describe(kind));
}

ir::Module importModel(const std::string& path, const frontend::ImportOptions& options,
                       const PythonHost* python) {
  if (!hasExtension(path, ".pt2") && !hasExtension(path, ".pt")) {
    frontend::ImportOptions protecting = options;
    protecting.noteSource = [](const std::string& source, frontend::SourceKind) {
      ProtectedFiles::add(source);
    };
    return frontend::importFile(path, protecting);
  }
  ProtectedFiles::add(path);
  checkPyTorchFile(path);
  if (python == nullptr) {
    throw Error(
        "{} is a PyTorch model, which this executable cannot read without Python\n"
        "  hint: use the `kiln` command that pip installs, or `python -m tensorkiln`",
        quote(path));
  }
  return python->readPyTorch(path, options);
}

void refuseToReplaceSources(const std::string& output, std::string_view option) {
  if (const auto source = ProtectedFiles::find(output))
    throw UsageError("the output {} would replace {}; choose another with {}", quote(output), quote(*source),
                     option);
}

}  // namespace kiln::cli
