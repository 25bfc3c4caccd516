#include <nlohmann/json.hpp>

#include "cli/model_files.h"
#include "cli/passes.h"
#include "driver/pass_table.h"
#include "ir/printer.h"
#include "passes/options.h"
#include "support/atomic_file.h"
#include "support/file_kind.h"
#include "support/protected_files.h"

namespace kiln::cli {
namespace {

void listPasses(bool asJson) {
  Json list = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const passes::NamedPass& pass : driver::allPasses()) {
    const std::string options = toString(pass.defaults);
    list.push_back({{"name", pass.name}, {"summary", pass.summary}, {"defaults", options}});
    rows.push_back({std::string(pass.name), std::string(pass.summary)});
    if (!options.empty()) rows.push_back({"", "  by default " + options});
  }
  asJson ? printJson({{"passes", list}}) : printTable("<<", rows);
}

void checkFiles(const OptArguments& arguments) {
  if (arguments.model.empty()) throw UsageError("no model is given\n  hint: kiln opt MODEL --passes a,b");
  ProtectedFiles::add(arguments.model);
  refuseToReplaceSources(arguments.output, "-o");
  if (hasExtension(arguments.output, ".onnx")) {
    throw UsageError("the output is the text form, not ONNX; give it a name such as model.kiln");
  }
}

std::vector<driver::Step> stepsOf(const OptArguments& arguments) {
  std::vector<driver::Step> steps;
  try {
    for (const std::string& item : itemsOf(arguments.passes)) steps.push_back(driver::stepNamed(item));
  } catch (const InputError& error) {
    throw UsageError(error.what());
  }
  return steps;
}

}  // namespace

void opt(const OptArguments& arguments) {
  if (arguments.list) return listPasses(arguments.json);
  checkFiles(arguments);
  const std::vector<driver::Step> steps = stepsOf(arguments);
  Json passes = Json::array();
  ir::Module module = loadModel(arguments.model, arguments.shapes, arguments.python);
  refuseToReplaceSources(arguments.output, "-o");
  module = runSteps(std::move(module), steps, watchPasses(arguments, passes));
  const auto write = [&](const std::function<void(std::string_view)>& sink) {
    arguments.abridged ? sink(print(module)) : printInFull(module, sink);
  };

  if (!arguments.output.empty()) {
    AtomicFile file(arguments.output);
    write([&](std::string_view piece) { file.append(piece); });
    file.commit();
    if (arguments.json)
      return printJson({{"output", arguments.output}, {"bytes", file.size()}, {"passes", passes}});
    fmt::print("wrote {}: {}\n", printable(arguments.output), formatBytes(file.size()));
  } else if (arguments.json) {
    std::string text;
    write([&](std::string_view piece) { text += piece; });
    printJson({{"module", text}, {"passes", passes}});
  } else {
    write([](std::string_view piece) { fmt::print("{}", piece); });
  }
}

}  // namespace kiln::cli
