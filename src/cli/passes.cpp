#include "cli/passes.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/model_files.h"
#include "cli/shapes.h"
#include "cli/text.h"
#include "driver/backend.h"
#include "ir/attachments.h"
#include "ir/printer.h"

namespace kiln::cli {
namespace {

/// Turns the items of `single` that name sizes into the shapes of the inputs that have those.
Shapes applyNamedSizes(const ir::Module& module, Shapes shapes, Shapes single) {
  std::set<std::string> known;
  for (const ir::Value& input : module.inputs()) {
    if (auto item = single.extract(input->name)) shapes.insert(std::move(item));
  }
  for (const ir::Value& input : module.inputs()) {
    Shapes::mapped_type shape;
    for (const sym::Expr& size : input->type.shape) {
      if (size.isConstant()) {
        shape.emplace_back(size.offset());
      } else {
        shape.emplace_back(*known.insert(sym::toString(size)).first);
      }
    }
    if (shapes.contains(input->name)) shape = shapes.at(input->name);
    for (auto& dimension : shape) {
      const auto* name = std::get_if<std::string>(&dimension);
      if (name == nullptr || !single.contains(*name)) continue;
      known.insert(*name);
      dimension = single.at(*name).front();
      shapes[input->name] = shape;
    }
  }
  for (const auto& [name, size] : single) {
    if (!known.contains(name)) throwNoSuchSize(name, known);
  }
  return shapes;
}

/// NAME=N may be about a vector or about a size, and only the model can tell.
ir::Module importWithNamedSizes(const std::string& path, frontend::ImportOptions options,
                                const PythonHost* python) {
  Shapes single = options.shapes;
  std::erase_if(single, [](const auto& item) { return item.second.size() != 1; });
  try {
    return importModel(path, options, python);
  } catch (const InputError&) {
    if (single.empty()) throw;
  }
  std::erase_if(options.shapes, [&](const auto& item) { return single.contains(item.first); });
  frontend::ImportOptions quiet = options;
  quiet.report = nullptr;
  options.shapes = applyNamedSizes(importModel(path, quiet, python), options.shapes, single);
  return importModel(path, options, python);
}

ir::Module withState(const ir::Module& module, const std::vector<std::string>& pairs) {
  if (pairs.empty()) return module;
  ir::Attachments attachments = attachmentsOf(module);
  for (const std::string& pair : pairs) {
    size_t equals = pair.find('=');
    if (equals == std::string::npos) throw UsageError("--state {} must be INPUT=OUTPUT", quote(pair));
    // Names can hold '=' too.
    for (const ir::Value& input : module.inputs()) {
      if (pair.starts_with(input->name + "=")) equals = std::max(equals, input->name.size());
    }
    attachments.state[pair.substr(0, equals)] = pair.substr(equals + 1);
  }
  ir::Module stateful = withAttachments(module, std::move(attachments));
  if (const auto fault = findAttachmentFault(stateful)) throw InputError("--state: {}", *fault);
  return stateful;
}

}  // namespace

ir::Module loadModel(const std::string& path, const std::vector<std::string>& shapes,
                     const PythonHost* python) {
  return importWithNamedSizes(path, {parseShapes(shapes), printNote}, python);
}

ir::Module loadModel(const BuildArguments& arguments, const std::vector<std::string>& state) {
  frontend::ImportOptions options{parseShapes(arguments.shapes), printNote};
  std::vector<driver::BackendRequest> requests;
  for (const std::string& offload : arguments.offloads) {
    const auto& request = requests.emplace_back(driver::parseBackendRequest(offload));
    if (driver::openBackend(request.name, request.options, arguments.python)->runsUnknown)
      options.convertUnknown = arguments.python->keepUnknown(arguments.model, !arguments.shapes.empty());
  }
  // The quantiser narrows a cache only if it is state.
  ir::Module module = withState(importWithNamedSizes(arguments.model, options, arguments.python), state);
  if (!arguments.weights.empty())
    module = needPython(arguments.python, "quantise").quantizeWeights(module, arguments.weights);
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
