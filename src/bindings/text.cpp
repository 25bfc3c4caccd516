#include "bindings/text.h"

#include "bindings/convert.h"
#include "format/file_errors.h"
#include "frontend/text_import.h"
#include "ir/printer.h"
#include "support/atomic_file.h"
#include "support/file_bytes.h"

namespace kiln::bindings {
namespace {

std::string_view viewOf(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

nb::str abridgedText(const ir::Module& module) {
  return toPython(withoutGil([&] { return print(module); }));
}

nb::str fullText(const ir::Module& module) {
  std::string text;
  withoutGil([&] { printInFull(module, [&](std::string_view piece) { text += piece; }); });
  return toPython(text);
}

void save(const ir::Module& module, const nb::bytes& path) {
  if (path.size() == 0) throw ArtifactError("cannot save a module to an empty path");
  format::withArtifactErrors([&] {
    AtomicFile file{std::string(viewOf(path))};
    withoutGil([&] {
      printInFull(module, [&](std::string_view piece) { file.append(piece); });
      file.commit();
    });
  });
}

ir::Module parseText(const nb::bytes& encoded) {
  const std::string_view text = viewOf(encoded);
  return withoutGil([&] { return frontend::importText(text); });
}

ir::Module parseFile(const nb::bytes& encodedPath) {
  const std::string path(viewOf(encodedPath));
  return withoutGil([&] {
    const auto file = FileBytes::read(path);
    return frontend::importText(file->text(), path);
  });
}

}  // namespace

void bindText(nb::module_& module, nb::class_<ir::Module>& graph) {
  graph.def("text", abridgedText)
      .def("full_text", fullText)
      .def("save", save)
      .def("equals", ir::structurallyEqual, nb::call_guard<GilRelease>())
      .def("hash", ir::structuralHash, nb::call_guard<GilRelease>());
  module.def("parse_text", parseText);
  module.def("parse_file", parseFile);
}

}  // namespace kiln::bindings
