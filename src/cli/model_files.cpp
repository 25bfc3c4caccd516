#include "cli/model_files.h"

#include <algorithm>
#include <filesystem>

#include "cli/commands.h"
#include "frontend/text_import.h"
#include "support/file_kind.h"
#include "support/input_file.h"
#include "support/protected_files.h"

namespace kiln::cli {
namespace {

bool isHubWord(std::string_view word) {
  const auto isAllowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !word.empty() && word.front() != '.' && std::ranges::all_of(word, isAllowed);
}

ir::Module importTransformers(const std::string& name, const frontend::ImportOptions& options,
                              const PythonHost* python) {
  if (!options.shapes.empty()) throw UsageError("--shape does not apply to a model of transformers");
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(name, ignored)) {
    if (file.path().extension() != ".so" && file.path().extension() != ".kiln")
      ProtectedFiles::add(file.path());
  }
  const char* remark = std::filesystem::exists(name, ignored) ? "" : ", which is no file here,";
  return needPython(python, fmt::format("read {}{} as a model of transformers", quote(name), remark))
      .readTransformers(name);
}

}  // namespace

bool isOfTransformers(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::exists(std::filesystem::path(path) / "config.json", ignored)) return true;
  for (const char* extension : {".onnx", ".kiln", ".pt", ".pt2", ".so"}) {
    if (hasExtension(path, extension)) return false;
  }
  const size_t slash = path.find('/');
  const std::string first = path.substr(0, slash);
  if (!isHubWord(first) || std::filesystem::exists(std::filesystem::symlink_status(first, ignored)))
    return false;
  // The hub's oldest names have no owner. None of those has a dot, as most mistyped files do.
  return slash == std::string::npos ? path.find('.') == std::string::npos : isHubWord(path.substr(slash + 1));
}

std::string nameAfter(const std::string& model, const std::string& extension) {
  if (!isOfTransformers(model)) return std::filesystem::path(model).filename().replace_extension(extension);
  // A folder may be "." or end in a slash, and a dot in its name starts no extension.
  return (std::filesystem::absolute(model) / "")
      .lexically_normal()
      .parent_path()
      .filename()
      .concat(extension);
}

void checkPyTorchFile(const std::string& path) {
  const FileKind kind = kindOfFile(InputFile(path).sample());
  if (kind == FileKind::TorchScript || kind == FileKind::ExportedProgram || kind == FileKind::Zip) return;
  throw ModelError("{} is not a PyTorch model: {}", quote(path), describe(kind));
}

ir::Module importModel(const std::string& path, const frontend::ImportOptions& options,
                       const PythonHost* python) {
  if (isOfTransformers(path)) return importTransformers(path, options, python);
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
