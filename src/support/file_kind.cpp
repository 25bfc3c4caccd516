#include "support/file_kind.h"

#include <algorithm>
#include <cctype>

namespace kiln {
namespace {

using namespace std::string_view_literals;

bool startsInAnyCase(std::string_view text, std::string_view start) {
  return std::ranges::equal(text.substr(0, start.size()), start, [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  });
}

FileKind kindOfZip(std::string_view bytes) {
  // The list of members comes last. Each of PyTorch's formats also has the members of the next.
  constexpr size_t kListBytes = size_t{1} << 22;
  const std::string_view list = bytes.substr(bytes.size() - std::min(bytes.size(), kListBytes));
  const auto holds = [&](std::string_view name) { return list.find(name) != std::string_view::npos; };
  if (!holds("PK\5\6")) return FileKind::Zip;
  if (holds("/archive_format") || holds("serialized_exported_program")) return FileKind::ExportedProgram;
  if (holds("/constants.pkl")) return FileKind::TorchScript;
  if (holds("/data.pkl")) return FileKind::Checkpoint;
  return holds(".npy") ? FileKind::NumPy : FileKind::Zip;
}

/// Its root element is <net>, after a declaration and perhaps comments.
bool isOfOpenVino(std::string_view text) {
  while (text.starts_with("<?") || text.starts_with("<!--")) {
    const size_t end = text.find(text[1] == '?' ? "?>" : "-->");
    text.remove_prefix(std::min(text.find('<', end), text.size()));
  }
  return text.starts_with("<net ") || text.starts_with("<net>");
}

FileKind kindOfText(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) return FileKind::Utf16Text;
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  if (text.starts_with("version https://git-lfs")) return FileKind::LfsPointer;
  if (isOfOpenVino(text)) return FileKind::OpenVino;
  for (const std::string_view tag : {"<!", "<?xml", "<html", "<head", "<body"}) {
    if (startsInAnyCase(text, tag)) return FileKind::WebPage;
  }
  return text.starts_with('{') ? FileKind::Json : FileKind::Unknown;
}

}  // namespace

FileKind kindOfFile(std::string_view bytes) {
  const auto has = [&](std::string_view magic, size_t offset = 0) {
    return offset <= bytes.size() && bytes.substr(offset).starts_with(magic);
  };
  if (bytes.empty()) return FileKind::Empty;
  if (has("PK\3\4")) return kindOfZip(bytes);
  if (has("\0\0\0\0{"sv, 4)) return FileKind::Safetensors;
  if (has("\x1f\x8b")) return FileKind::Gzip;
  if (has("\177ELF")) return FileKind::Elf;
  if (has("\x93NUMPY")) return FileKind::NumPy;
  if (has("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46")) return FileKind::Checkpoint;
  if (has("\x80") && (has("\2", 1) || has("\3", 1) || has("\4", 1) || has("\5", 1))) return FileKind::Pickle;
  if (has("GGUF")) return FileKind::Gguf;
  if (has("\x89HDF")) return FileKind::Hdf5;
  if (has("TFL3", 4)) return FileKind::TensorFlowLite;
  return kindOfText(bytes);
}

std::string describe(FileKind kind) {
  const auto withHint = [](std::string_view what, std::string_view hint) {
    return std::string(what).append("\n  hint: ").append(hint);
  };
  constexpr std::string_view kExport =
      "load it in PyTorch, and give the model to tensorkiln.from_torch or save it with torch.export.save";
  switch (kind) {
    case FileKind::Unknown: break;
    case FileKind::Empty: return "it is empty";
    case FileKind::LfsPointer:
      return withHint("it is a Git LFS pointer", "fetch the file itself with \"git lfs pull\"");
    case FileKind::WebPage: return "it is an HTML or XML page, perhaps from a failed download";
    case FileKind::Json: return "it is JSON text";
    case FileKind::Utf16Text: return withHint("it is text in UTF-16", "save it as UTF-8");
    case FileKind::Gzip: return "it is compressed with gzip";
    case FileKind::Zip: return "it is a zip archive, or part of one";
    case FileKind::Elf: return "it is an ELF file, such as a compiled model";
    case FileKind::NumPy: return "it holds NumPy arrays";
    case FileKind::Pickle: return "it is a Python pickle";
    case FileKind::Checkpoint:
      return withHint("it is a PyTorch state dict or checkpoint, which holds no graph", kExport);
    case FileKind::TorchScript:
      return withHint("it is a TorchScript model", "compile takes it under a name that ends in .pt");
    case FileKind::ExportedProgram:
      return withHint("it is a program from torch.export", "compile takes it under a name that ends in .pt2");
    case FileKind::Safetensors: return withHint("it is a safetensors file, which holds no graph", kExport);
    case FileKind::Gguf: return "it is a GGUF file";
    case FileKind::Hdf5: return "it is an HDF5 file, such as a Keras model";
    case FileKind::TensorFlowLite: return "it is a TensorFlow Lite model";
    case FileKind::OpenVino:
      return withHint("it is an OpenVINO model", "give the ONNX or PyTorch model that it was converted from");
  }
  return "it is some other kind of file";
}

bool hasExtension(std::string_view path, std::string_view extension) {
  return path.size() >= extension.size() &&
         startsInAnyCase(path.substr(path.size() - extension.size()), extension);
}

}  // namespace kiln
