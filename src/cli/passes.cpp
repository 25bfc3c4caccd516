#include "cli/passes.h"

#include <nlohmann/json.hpp>

#include "cli/model_files.h"
#include "cli/shapes.h"
#include "cli/text.h"
#include "driver/backend.h"
#include "ir/printer.h"

namespace kiln::cli {

ir::Module loadModel(const std::string& path, const std::vector<std::string>& shapes,
                     const PythonHost* python) {
  return importModel(path, {parseShapes(shapes), printNote}, python);
}

ir::Module loadModel(const BuildArguments& arguments) {
  frontend::ImportOptions options{parseShapes(arguments.shapes), printNote};
  std::vector<driver::BackendRequest> requests;
  for (const std::string& offload : arguments.offloads) {
    const auto& request = requests.emplace_back(driver::parseBackendRequest(offload));
    if (driver::openBackend(request.name, request.options, arguments.python)->runsUnknown)
      options.convertUnknown = arguments.python->keepUnknown(arguments.model, !arguments.shapes.empty());
  }
  ir::Module module = importModel(arguments.model, options, arguments.python);
  for (const auto& request : requests)
    module = driver::partition(module, request.name, request.options, arguments.python);
  return module;
}

std::vector<std::string> itemsOf(const std::vector<std::string>& lists) {
  std::vector<std::string> items;
  for (const std::string& list : lists) {
    for (const std::string_view item : splitList(list)) items.emplace_back(item);
  }
  return items;
}

driver::Instrument watchPasses(const PassArguments& arguments, Json& report) {
  return [&](const std::string& name, double seconds, const ir::Module& module) {
    int64_t nodes = 0;
    forEachNode(module, [&](const ir::Node&) { ++nodes; });
    report.push_back({{"name", name}, {"seconds", seconds}, {"nodes", nodes}});
    if (arguments.timePasses)
      fmt::print(stderr, "{:<30}{:10.2f} ms{:8} nodes\n", name, seconds * 1000, nodes);
    if (arguments.printAfterEach) fmt::print(stderr, "# After {}\n{}\n", name, print(module));
  };
}

}  // namespace kiln::cli
