#pragma once

#include <deque>
#include <map>
#include <tuple>
#include <unordered_set>

#include "ir/builder.h"

// Reverse mode. A null gradient stands for zeros, and any other has the type of the value that it belongs to.
//
// The values inside a branch, a loop's body or a function are gone by the time its gradient is wanted, so the
// backward code works them out again.

namespace kiln::passes::reverse_mode {

/// The floats that depend on what is being differentiated by.
using Active = std::unordered_set<ir::Value>;

/// What one node hands back: gradients, and the values that they belong to.
struct Contributions {
  ir::Values sources;
  ir::Values gradients;
};

class Differentiator {
 public:
  /// `module` has no regions or function values. It gains the gradients of the functions that are called.
  explicit Differentiator(ir::Module& module) : module_(module) {}

  const ir::Module& module() const { return module_; }

  /// Adds the block's nodes, and then those that take `seeds`, the gradients of its results, back to
  /// `sources`, which are distinct.
  ir::Values backpropagate(ir::Builder& builder, const ir::Block& block, const ir::Values& seeds,
                           const ir::Values& sources);

  /// Writes the bodies of the gradient functions that have been called.
  void finishFunctions();

 private:
  /// A callee, which of its parameters need gradients, and which of its results have them.
  using Request = std::tuple<std::string, std::vector<bool>, std::vector<bool>>;

  struct Pending {
    std::string name;
    ir::Block forward;
    ir::Values seeds;
    ir::Values sources;
  };

  Contributions throughNode(ir::Builder& builder, const ir::Node& node, const ir::Values& seeds,
                            const Active& active);
  Contributions throughExpansion(ir::Builder& builder, const ir::Node& node, const ir::Values& seeds,
                                 const Active& active);

  // In calls.cpp.
  Contributions throughCall(ir::Builder& builder, const ir::Node& node, const ir::Values& seeds,
                            const Active& active);
  std::string declareGradient(const Request& request);

  ir::Module& module_;
  std::map<Request, std::string> declared_;
  std::deque<Pending> pending_;
};

Contributions throughIf(Differentiator& differentiator, ir::Builder& builder, const ir::Node& node,
                        const ir::Values& seeds, const Active& active);
Contributions throughLoop(Differentiator& differentiator, ir::Builder& builder, const ir::Node& node,
                          const ir::Values& seeds, const Active& active);

/// The distinct active values among those that a node and its blocks use.
ir::Values activeUses(const ir::Node& node, const Active& active);

/// `gradient`, or zeros of the type if it is null.
ir::Value orZeros(ir::Builder& builder, const ir::Value& gradient, const ir::Type& type);
/// `value`, with its shape written as `shape`.
ir::Value withShape(ir::Builder& builder, const ir::Value& value, const ir::Shape& shape);

[[noreturn]] void refuse(const ir::Node& node, std::string_view reason);

}  // namespace kiln::passes::reverse_mode
