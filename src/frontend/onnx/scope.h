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
  NodeError(std::string_view label, std::string_view cause)
      : ModelError("node {} {}", quote(label), cause), label_(label), cause_(cause) {}

  const std::string& label() const { return label_; }
  const std::string& cause() const { return cause_; }

 private:
  std::string label_;
  std::string cause_;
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
  /// The inputs that a size comes from, for those symbols and for the ones that stand for their broadcasts.
  std::map<sym::Expr, std::set<std::string>> sourcesOfSizes;
  /// The node at which a set of inputs has first met, if isSoleJunction holds of it, or else null.
  std::map<std::set<std::string>, const Node*> junctions;
  std::unordered_map<const StoredTensor*, ir::Value> initializers;
  std::optional<BatchChange> batch;
  int64_t convertedNodes = 0;
  /// By a loop's node, its label with the calls and cases that lead to it, and the place of the datum.
  std::map<std::tuple<const Node*, std::string, size_t>, Variation> variations;
  /// The input that random numbers follow from, once a node has asked for it.
  ir::Value seed;

  /// Whether it has gone past the limit on nodes, which no other case of a branch can make up for.
  bool isExhausted() const;
};

using AttributeMap = std::map<std::string_view, const Attribute*>;

/// The model's main graph, or one call of a function.
struct Frame {
  int64_t opset = 0;
  AttributeMap attributes;
  /// Goes before the labels of the nodes.
  std::string prefix;
};

/// What tells one run of a graph's nodes from all others in a run of the model.
struct Occurrence {
  /// A hash of the positions of the nodes that lead to it. It does not depend on shapes.
  uint64_t path = 0;
  /// The numbers of the trips of the loops around it.
  sym::Exprs trips;
};

/// The inputs that a graph must be given: those that are not also initializers, and then those that are
/// `fed`.
std::vector<const ValueDeclaration*> parametersOf(const Graph& graph);

/// Converts one graph, and holds its names meanwhile.
class Scope {
 public:
  Scope(Import& import, FoldingBuilder& builder, const Frame& frame, const Scope* outer = nullptr,
        int depth = 0);

  /// One case of the rest of the graph that `outer` is converting; see cases.h.
  Scope(const Scope& outer, FoldingBuilder& builder, bool holds);

  /// Adds the graph's nodes to the builder and gives its outputs, whose ranks may vary. Call it once.
  Data convert(const Graph& graph, const Data& inputs);
  /// The same for a graph that sees the names of this one.
  Data convertNested(const Graph& graph, FoldingBuilder& builder, const Data& inputs, sym::Exprs trips) const;

  Import& import() const { return import_; }
  const Frame& frame() const { return frame_; }
  /// That of the node that is being converted.
  const Occurrence& occurrence() const { return current_; }
  /// A letter for each of the cases around it.
  const std::string& cases() const { return cases_; }
  /// See product_inputs.h. Everything in a subgraph or a function is taken to.
  bool feedsProducts(std::string_view name) const;
  /// Whether the name is that of an initializer or a Constant of a narrow type; see narrow_types.h.
  bool isNarrow(std::string_view name) const;

 private:
  friend class Cases;

  /// Does something on behalf of the node, whose label its errors get.
  void blaming(const Node& node, const std::function<void()>& action);
  /// Gives a tensor of one rank for each name whose rank varies. If one is still open, this returns a
  /// condition that helps to settle it.
  std::optional<sym::Expr> settleRanksOf(const std::vector<std::string_view>& names);
  void convertNode(const Node& node, size_t position);
  Data convertInside(Scope inner, const Graph& graph, const Data& inputs, sym::Exprs trips) const;
  bool keepsPacked(const Node& node);
  Data callFunction(const Function& function, Data inputs, AttributeMap attributes);
  Data convertKnown(const Node& node, const Data& inputs);
  Data convertUnknown(const Node& node, const Data& inputs);
  AttributeMap attributesOf(const Node& node) const;
  const StoredTensor* initializerNamed(std::string_view name) const;
  Datum inputOf(const Node& node, size_t slot) const;
  /// Null for an initializer.
  const Datum* find(std::string_view name) const;
  Datum lookUp(std::string_view name) const;

  Import& import_;
  FoldingBuilder& builder_;
  const Frame& frame_;
  const Scope* outer_;
  int depth_;
  uint64_t path_ = 0;
  Occurrence current_;
  std::string cases_;
  std::unordered_map<std::string_view, Datum> names_;
  /// These hide the tensors of varying rank that have the same names.
  std::unordered_map<std::string_view, Datum> settled_;
  std::unordered_map<std::string_view, const StoredTensor*> initializers_;
  std::unordered_set<std::string_view> feedingProducts_;
};

}  // namespace kiln::frontend::onnx
