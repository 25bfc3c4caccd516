#include "frontend/onnx_import.h"

#include <algorithm>
#include <set>

#include "frontend/onnx/branches.h"
#include "frontend/onnx/defaults.h"
#include "frontend/onnx/dimension_names.h"
#include "frontend/onnx/expansion.h"
#include "frontend/onnx/model_reader.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/row_independence.h"
#include "frontend/onnx/signature.h"
#include "frontend/onnx/specialize.h"
#include "frontend/onnx/varying_rank.h"
#include "ir/attachments.h"
#include "ops/movement/concat.h"
#include "support/file_bytes.h"

namespace kiln::frontend {
namespace {

using namespace onnx;

ir::Module finishModule(const Import& import, FoldingBuilder& builder, ir::Values inputs,
                        const Data& outputs) {
  ir::Module module;
  ir::Attachments attached{.metadata = import.model.metadata};
  for (const ValueDeclaration& output : import.model.graph.outputs)
    module.outputNames.emplace_back(output.name);
  ir::Values results(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = module.outputNames[i];
    const auto* varying = std::get_if<VaryingRank>(&outputs[i]);
    if (varying == nullptr && !std::holds_alternative<ir::Value>(outputs[i]))
      throw ModelError("output {} is not a tensor, as a model's outputs must be", quote(name));
    if (varying == nullptr) {
      results[i] = tensorOf(outputs[i]);
      continue;
    }
    builder.setOrigin(name);
    results[i] = withRankOf(import, builder, outputs[i], std::ssize(varying->forms.front().shape));
    if (attached.ranks.contains(name)) continue;
    std::string& rankName = attached.ranks[name] = name + "#rank";
    while (std::ranges::count(module.outputNames, rankName) > 0) rankName += '_';
    module.outputNames.push_back(rankName);
    results.push_back(ops::sizes(builder, {rankOf(outputs[i])}, {}));
  }
  if (import.seed) {
    attached.seed = import.seed->name;
    if (std::ranges::count(inputs, attached.seed, &ir::ValueInfo::name) > 0)
      throw ModelError("the model has an input named {}, which is the name of its seed",
                       quote(attached.seed));
    inputs.push_back(import.seed);
  }
  module.main = builder.finishUsed(std::move(inputs), std::move(results));
  return withAttachments(std::move(module), std::move(attached));
}

ir::Module convertMainGraph(Import& import, const ir::Values& inputs) {
  const Model& model = import.model;
  for (const ir::Value& input : inputs) {
    std::set<sym::Expr> symbols;
    for (const sym::Expr& size : input->type.shape) sym::collectSymbols(size, symbols);
    for (const sym::Expr& symbol : symbols) import.sourcesOfSizes[symbol].insert(input->name);
    import.inputSymbols.merge(symbols);
  }
  FoldingBuilder builder;
  const Frame frame{model.opsets.contains("") ? model.opsets.at("") : kNewestOpset};
  Data outputs;
  try {
    outputs = Scope(import, builder, frame).convert(model.graph, {inputs.begin(), inputs.end()});
  } catch (const NodeError&) {
    throw;
  } catch (const ModelError& error) {
    throw ModelError("the model {}", error.what());
  }

  return finishModule(import, builder, inputs, outputs);
}

ir::Values withNamesAsHints(Import trial, const ir::Values& inputs, const ImportOptions& options) {
  trial.stretchesDimensions = false;
  if (trial.convertUnknown) {
    trial.convertUnknown = [](ir::Builder&, const UnknownNode&) -> ir::Values {
      throw ModelError("does not show which sizes it needs to be equal");
    };
  }
  return separateUnrelatedAxes(inputs, options,
                               [&](const ir::Values& apart) { return convertMainGraph(trial, apart); });
}

ir::Module changeBatch(Import import, const BatchRequest& request) {
  const ir::Values inputs = makeInputs(import.model.graph, request.symbolic);
  const sym::Expr& batch = inputs[request.input]->type.shape[request.axis];
  import.batch = BatchChange{batch};
  ir::Module module = convertMainGraph(import, withNamesAsHints(import, inputs, request.symbolic));
  checkRowsIndependent(module, batch);
  if (request.size) module = specialize(module, batch, *request.size);
  for (const std::string& note : import.batch->notes) {
    if (request.symbolic.report) request.symbolic.report(note);
  }
  return module;
}

ir::Module convertModel(const Import& start, const ImportOptions& options) {
  const Graph& graph = start.model.graph;
  const ir::Values inputs = makeInputs(graph, options);
  if (const auto request = findBatchRequest(graph, options, 0)) return changeBatch(start, *request);
  try {
    Import import = start;
    return convertMainGraph(import, withNamesAsHints(start, inputs, options));
  } catch (const NodeError&) {
    // The second axis is the batch of a time-major model, but may as well be a length or a channel count.
    if (const auto request = findBatchRequest(graph, options, 1)) return changeBatch(start, *request);
    throw;
  }
}

ir::Module importModel(Model& model, const TensorReader& tensors, const ImportOptions& options) {
  checkExpansion(model);
  checkSupport(model, options.convertUnknown != nullptr);
  if (model.graph.outputs.empty()) throw ModelError("the model has no outputs");
  try {
    return convertWithDefaults(model, tensors, options, [&] {
      return convertModel({model, tensors, options.convertUnknown}, options);
    });
  } catch (const NodeError& error) {
    throw ModelError(error.what() + changedShapeHint(model.graph, options));
  }
}

Model readFile(const std::string& path, const FileBytes& file) {
  try {
    return readModel(file.text());
  } catch (const ModelError& error) {
    throw ModelError("cannot read {}: {}", quote(path), error.what());
  }
}

void collectExternalFiles(const Graph& graph, const TensorReader& tensors, std::set<std::string>& paths) {
  const auto collect = [&](const StoredTensor& tensor) {
    if (const auto path = tensors.externalFileOf(tensor)) paths.insert(*path);
  };
  std::ranges::for_each(graph.initializers, collect);
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (attribute.tensor) collect(*attribute.tensor);
      if (attribute.graph) collectExternalFiles(*attribute.graph, tensors, paths);
    }
  }
}

}  // namespace

ir::Module importOnnxFile(const std::string& path, const std::shared_ptr<const FileBytes>& file,
                          const ImportOptions& options) {
  Model model = readFile(path, *file);
  const TensorReader tensors(file, path);
  ir::Module module = importModel(model, tensors, options);
  if (!options.noteSource) return module;
  std::set<std::string> external = tensors.filesRead();
  collectExternalFiles(model.graph, tensors, external);
  options.noteSource(path, SourceKind::Onnx);
  for (const std::string& data : external) options.noteSource(data, SourceKind::ExternalData);
  return module;
}

ir::Module importOnnxBytes(std::span<const std::byte> bytes, std::shared_ptr<const void> owner,
                           const ImportOptions& options) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  Model model = readModel(text);
  return importModel(model, {std::move(owner), std::nullopt}, options);
}

}  // namespace kiln::frontend
