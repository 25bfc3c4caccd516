#include "frontend/text_import.h"

#include "frontend/text/module_parser.h"
#include "support/file_bytes.h"
#include "support/file_kind.h"

namespace kiln::frontend {

ir::Module importText(std::string_view text, const std::string& path, const ImportOptions& options) {
  try {
    return text::parseModule(text, options);
  } catch (const text::SyntaxError& error) {
    if (const FileKind kind = kindOfFile(text); kind != FileKind::Unknown && kind != FileKind::Empty) {
      throw ModelError("{} is not a module's text: {}", path.empty() ? "this" : quote(path), describe(kind));
    }
    throw ModelError((path.empty() ? "" : quote(path) + ", ") + error.describe(text));
  }
}

bool looksLikeText(std::string_view bytes) {
  try {
    const text::Lexer lexer(bytes);
    return lexer.isAt("tensorkiln") || lexer.isAt("module") || lexer.isAt("function");
  } catch (const text::SyntaxError&) {
    return false;
  }
}

ir::Module importFile(const std::string& path, const ImportOptions& options) {
  const auto file = FileBytes::read(path);
  if (!hasExtension(path, ".kiln") && !looksLikeText(file->text()))
    return importOnnxFile(path, file, options);
  if (options.noteSource) options.noteSource(path, SourceKind::Text);
  return importText(file->text(), path, options);
}

}  // namespace kiln::frontend
