#include "driver/compile.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/report.h"
#include "cli/shapes.h"
#include "format/artifact.h"
#include "frontend/onnx_import.h"

namespace kiln::cli {
namespace {

std::string outputPathFor(const CompileArguments& arguments) {
  std::string path = arguments.output;
  if (path.empty()) path = std::filesystem::path(arguments.model).filename().replace_extension(".so");
  std::error_code eitherIsMissing;
  if (std::filesystem::equivalent(path, arguments.model, eitherIsMissing)) {
    throw UsageError("the output {} would replace the model; choose another with -o", quote(path));
  }
  return path;
}

}  // namespace

void compile(const CompileArguments& arguments) {
  const Stopwatch stopwatch;
  driver::Options options;
  options.target = arguments.target;
  options.optLevel = arguments.optLevel;
  options.dumpDirectory = arguments.dumpDirectory;
  options.outputPath = outputPathFor(arguments);
  const auto note = [](const std::string& text) { fmt::print(stderr, "note: {}\n", text); };
  const format::Artifact artifact = driver::compile(
      frontend::importOnnxFile(arguments.model, {parseShapes(arguments.shapes), note}), options);

  const format::ProgramT& program = artifact.program();
  const double seconds = stopwatch.milliseconds() / 1000;
  if (arguments.json) {
    printJson({{"artifact", options.outputPath},
               {"target", program.target->name},
               {"cpu", program.target->cpu},
               {"bytes", artifact.bytes().size()},
               {"kernels", program.kernels.size()},
               {"seconds", seconds}});
    return;
  }
  fmt::print("wrote {} for {} in {:.2f} s: {}, {} kernel{}\n", printable(options.outputPath),
             program.target->cpu, seconds, formatBytes(artifact.bytes().size()), program.kernels.size(),
             program.kernels.size() == 1 ? "" : "s");
}

}  // namespace kiln::cli
