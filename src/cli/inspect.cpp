#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/report.h"
#include "format/artifact.h"
#include "runtime/signature.h"

namespace kiln::cli {
namespace {

using runtime::Port;

/// How many instructions launch each kernel.
std::vector<int64_t> countLaunches(const format::ProgramT& program) {
  std::vector<int64_t> counts(program.kernels.size());
  for (const auto* instructions : {&program.prepare, &program.main}) {
    for (const auto& instruction : *instructions) {
      if (const format::LaunchT* launch = instruction->action.AsLaunch()) ++counts[launch->kernel];
    }
  }
  return counts;
}

std::vector<std::pair<std::string, uint64_t>> sizesOf(const format::Artifact& artifact) {
  return {{"file", artifact.bytes().size()},
          {"code", artifact.code().size()},
          {"program", artifact.trailer().program.size},
          {"weights", artifact.weights().size()},
          {"prepared", artifact.program().prepared_bytes},
          {"arena", artifact.program().arena_bytes}};
}

Json describe(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json shape = port.shape;
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      if (port.shape[axis] == runtime::kVariableSize) shape[axis] = port.dimensionNames[axis];
    }
    list.push_back({{"name", port.name}, {"dtype", longName(port.dtype)}, {"shape", shape}});
  }
  return list;
}

Json describe(const format::Artifact& artifact) {
  const format::ProgramT& program = artifact.program();
  const format::TargetT& target = *program.target;
  const runtime::Signature signature(program);
  Json report{{"format_version", artifact.trailer().version},
              {"compiler_version", program.compiler_version},
              {"target",
               {{"name", target.name},
                {"architecture", target.architecture},
                {"cpu", target.cpu},
                {"features", target.features}}},
              {"inputs", describe(signature.inputs)},
              {"outputs", describe(signature.outputs)},
              {"kernels", Json::array()}};
  const std::vector<int64_t> launches = countLaunches(program);
  for (size_t i = 0; i < launches.size(); ++i) {
    const format::KernelT& kernel = *program.kernels[i];
    report["kernels"].push_back(
        {{"name", kernel.symbol}, {"description", kernel.description}, {"launches", launches[i]}});
  }
  for (const auto& [name, bytes] : sizesOf(artifact)) report["bytes"][name] = bytes;
  return report;
}

void printSummary(const format::Artifact& artifact) {
  const format::ProgramT& program = artifact.program();
  const format::TargetT& target = *program.target;
  const runtime::Signature signature(program);
  std::vector<std::vector<std::string>> rows;
  const auto addRow = [&](const std::string& label, const std::string& text) {
    rows.push_back({label, printable(text)});
  };
  for (const Port& port : signature.inputs) addRow("input", port.name + ": " + port.typeString());
  for (const Port& port : signature.outputs) addRow("output", port.name + ": " + port.typeString());
  addRow("target", fmt::format("{} ({}, {})", target.name, target.architecture, target.cpu));
  addRow("features", fmt::format("{}", fmt::join(target.features, " ")));
  addRow("compiler", fmt::format("TensorKiln {}, format version {}", program.compiler_version,
                                 artifact.trailer().version));
  for (const auto& [name, bytes] : sizesOf(artifact)) addRow(name, formatBytes(bytes));
  printTable("<<", rows);
}

void printKernels(const format::ProgramT& program) {
  std::vector<std::vector<std::string>> rows{{}, {"kernel", "launches", "description"}};
  const std::vector<int64_t> launches = countLaunches(program);
  for (size_t i = 0; i < launches.size(); ++i) {
    const format::KernelT& kernel = *program.kernels[i];
    rows.push_back({printable(kernel.symbol), std::to_string(launches[i]), printable(kernel.description)});
  }
  printTable("<><", rows);
}

}  // namespace

void inspect(const InspectArguments& arguments) {
  const format::Artifact artifact = format::Artifact::open(arguments.artifact);
  if (arguments.json) {
    printJson(describe(artifact));
    return;
  }
  printSummary(artifact);
  printKernels(artifact.program());
}

}  // namespace kiln::cli
