#include "driver/compile.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/report.h"
#include "cli/shapes.h"
#include "format/artifact.h"
#include "frontend/onnx_import.h"
#include "tune/tune.h"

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

/// PyTorch's files hold pickles, which only PyTorch reads. The Python package's `kiln` script takes them.
void checkNotPyTorch(const std::string& model) {
  if (!model.ends_with(".pt2") && !model.ends_with(".pt")) return;
  throw Error(
      "{} is a PyTorch model, which this executable cannot read without Python\n"
      "  hint: use the `kiln` command that pip installs, or `python -m tensorkiln compile`",
      quote(model));
}

}  // namespace

void compile(const CompileArguments& arguments) {
  checkNotPyTorch(arguments.model);
  const Stopwatch stopwatch;
  driver::Options options;
  options.target = arguments.target;
  options.optLevel = arguments.optLevel;
  options.dumpDirectory = arguments.dumpDirectory;
  options.outputPath = outputPathFor(arguments);
  const auto load = [&] {
    return frontend::importOnnxFile(arguments.model, {parseShapes(arguments.shapes), printNote});
  };
  const format::Artifact artifact =
      arguments.records ? tune::compileWithRecords(load(), options, *arguments.records, printNote)
                        : driver::compile(load(), options);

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
