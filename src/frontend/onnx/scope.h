#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "frontend/onnx/datum.h"
#include "frontend/onnx/folding_builder.h"
#include "frontend/onnx/model.h"
#include "frontend/onnx/tensor_reader.h"
#include "frontend/onnx_import.h"

namespace kiln::frontend::onnx {

/// An error whose message names its node already.
class NodeError : public ModelError {
 public:
  NodeError(std::string_view label, std::string_view cause) : ModelError("node {} {}", quote(label), cause) {}
};

/// A valid form of a known operator that its converter lacks. Such a node is kept where unknown ones are.
class UnsupportedForm : public ModelError {
 public:
  explicit UnsupportedForm(std::string_view form) : ModelError("has {}, which is not supported", form) {}
};

/// A change of the batch size of a model that was exported at batch 1; see batch_change.h.
struct BatchChange {
  /// A symbol, even where a number is asked for, so that the batch axis can be told from others.
  sym::Expr size;
  /// For the sizes into which a reshape has merged the batch: how many runs of whole batches they hold.
  std::map<sym::Expr, sym::Expr> outerRuns;
  std::vector<std::string> notes;
};

/// What does not stay the same in a datum that a loop carries; see loops.cpp.
struct Variation {
  /// For a tensor, the axes whose size changes.
  std::set<int64_t> changing;
  /// For a sequence. Nothing while it is not known to hold any item.
  std::optional<ItemType> items;
};

/// What all the graphs of one import share.
struct Import {
  const Model& model;
  TensorReader tensors;
  UnknownConverter convertUnknown;
  /// The symbols in the shapes of the model's inputs.
  std::set<sym::Expr> inputSymbols;
  /// Whether those may broadcast where they are 1; see broadcasting.h.
  bool stretchesDimensions = true;
  std::unordered_map<const StoredTensor*, ir::Value> initializers;
  std::optional<BatchChange> batch;
  int64_t convertedNodes = 0;
  /// By a loop's node, its label with the calls that lead to it, and the place of the datum.
  std::map<std::tuple<const Node*, std::string, size_t>, Variation> variations;
};

using AttributeMap = std::map<std::string_view, const Attribute*>;

/// The model's main graph, or one call of a function.
struct Frame {
  int64_t opset = 0;
  AttributeMap attributes;
  /// Goes before the labels of the nodes.
  std::string prefix;
};

/// The inputs that a graph must be given: those that are not also initializers.
std::vector<const ValueDeclaration*> parametersOf(const Graph& graph);

/// Converts one graph, and holds its names meanwhile.
class Scope {
 public:
  Scope(Import& import, FoldingBuilder& builder, const Frame& frame, const Scope* outer = nullptr,
        int depth = 0);

  /// Adds the graph's nodes to the builder and gives its outputs. Call it once.
  Data convert(const Graph& graph, const Data& inputs);
  /// The same for a graph that sees the names of this one.
  Data convertNested(const Graph& graph, FoldingBuilder& builder, const Data& inputs) const;

  Import& import() const { return import_; }
  const Frame& frame() const { return frame_; }
  /// See product_inputs.h. Everything in a subgraph or a function is taken to.
  bool feedsProducts(std::string_view name) const;
  /// Whether the name is that of an initializer of a narrow type; see narrow_types.h.
  bool isNarrow(std::string_view name) const;

 private:
  void convertNode(const Node& node);
  Data callFunction(const Function& function, Data inputs, AttributeMap attributes);
  Data convertKnown(const Node& node, const Data& inputs);
  Data convertUnknown(const Node& node, const Data& inputs);
  AttributeMap attributesOf(const Node& node) const;
  const StoredTensor* initializerNamed(std::string_view name) const;
  Datum inputOf(const Node& node, size_t slot) const;
  Datum lookUp(std::string_view name) const;

  Import& import_;
  FoldingBuilder& builder_;
  const Frame& frame_;
  const Scope* outer_;
  int depth_;
  std::unordered_map<std::string_view, Datum> names_;
  std::unordered_map<std::string_view, const StoredTensor*> initializers_;
  std::unordered_set<std::string_view> feedingProducts_;
};

}  // namespace kiln::frontend::onnx
