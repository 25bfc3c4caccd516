#include "driver/compile.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/model_files.h"
#include "cli/passes.h"
#include "cli/report.h"
#include "format/artifact.h"
#include "support/progress.h"
#include "support/protected_files.h"
#include "support/signals.h"
#include "tune/tune.h"

namespace kiln::cli {
namespace {

std::string outputPathFor(const CompileArguments& arguments) {
  std::string path = arguments.output.empty() ? nameAfter(arguments.model, ".so") : arguments.output;
  ProtectedFiles::add(arguments.model);
  if (arguments.records) ProtectedFiles::add(*arguments.records);
  refuseToReplaceSources(path, "-o");
  return path;
}

driver::PassPlan planFor(const CompileArguments& arguments, Json& report) {
  driver::PassPlan plan{.disabled = itemsOf(arguments.disabledPasses),
                        .instrument = watchPasses(arguments, report)};
  for (const std::string& name : itemsOf(arguments.passes)) plan.enabled.push_back({name});
  try {
    check(plan);
  } catch (const InputError& error) {
    throw UsageError(error.what());
  }
  return plan;
}

format::Artifact build(const CompileArguments& arguments, const driver::Options& options) {
  std::optional<ProgressDisplay> progress;
  if (!arguments.timePasses && !arguments.printAfterEach) progress.emplace();
  beginStage("reading the model");
  const ir::Module module = loadModel(arguments, arguments.state);
  // Its other files are known only now.
  refuseToReplaceSources(options.outputPath, "-o");
  return arguments.records ? tune::compileWithRecords(module, options, *arguments.records, printNote)
                           : driver::compile(module, options);
}

}  // namespace

void compile(const CompileArguments& arguments) {
  const StopSignals stopSignals;
  const Stopwatch stopwatch;
  driver::Options options;
  options.target = arguments.target;
  options.optLevel = arguments.optLevel;
  options.precision = precisionNamed(arguments.precision);
  options.dumpDirectory = arguments.dumpDirectory;
  options.outputPath = outputPathFor(arguments);
  options.python = arguments.python;
  Json passes = Json::array();
  options.passes = planFor(arguments, passes);
  const format::Artifact artifact = build(arguments, options);

  const format::ProgramT& program = artifact.program();
  const double seconds = stopwatch.milliseconds() / 1000;
  if (arguments.json) {
    Json report({{"artifact", options.outputPath},
                 {"target", program.target->name},
                 {"cpu", program.target->cpu},
                 {"bytes", artifact.bytes().size()},
                 {"kernels", program.kernels.size()},
                 {"seconds", seconds}});
    if (!program.regions.empty()) report["regions"] = program.regions.size();
    if (arguments.timePasses) report["passes"] = passes;
    printJson(report);
    return;
  }
  const size_t regions = program.regions.size();
  fmt::print("wrote {} for {} in {:.2f} s: {}, {} kernel{}{}\n", printable(options.outputPath),
             program.level.empty() ? program.target->cpu : "any x86-64", seconds,
             formatBytes(artifact.bytes().size()), program.kernels.size(),
             program.kernels.size() == 1 ? "" : "s",
             regions == 0 && arguments.offloads.empty()
                 ? ""
                 : fmt::format(", {} region{}", regions, regions == 1 ? "" : "s"));
}

}  // namespace kiln::cli
