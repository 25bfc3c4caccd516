#pragma once

#include <functional>
#include <unordered_map>
#include <utility>

#include "ir/builder.h"

namespace kiln::passes {

/// Whether a size that a node leaves open until run time is replaced by what it turns out to be.
enum class OpenSizes : uint8_t { Keep, Refine };

/// Blocks are not nested deeper than this by inlining, since walks recurse over that depth.
constexpr int64_t kMaxInlinedNesting = 32;
int64_t nestingOf(const ir::Block& block);

/// Copies nodes one by one, with new values and symbols, working out their types again. The copy of a tensor
/// has the type of the original with sizes substituted. Values and symbols that the copied nodes do not
/// define stand for themselves. Passes that change symbols or structure override copyNode.
///
/// A node that cannot take its new sizes throws ModelError: the original fails whenever it gets there.
class Cloner {
 public:
  /// `module` supplies the signatures of global functions, and may gain functions meanwhile.
  Cloner(const ir::Module& module, OpenSizes openSizes) : module_(module), openSizes_(openSizes) {}
  Cloner(const Cloner&) = delete;
  Cloner& operator=(const Cloner&) = delete;
  virtual ~Cloner() = default;

  /// These keep the parameters and the signature, to take the original's place.
  ir::Block copyBody(const ir::Block& body);
  ir::Function copyFunction(const ir::Function& function);

  /// With new parameters.
  ir::Block copyBlock(const ir::Block& block, const ir::Builder* outer);
  /// Adds the nodes of a block that sees nothing of what is being copied now, or adds none and throws.
  ir::Values inlineBody(ir::Builder& builder, const ir::Block& body, const ir::Values& arguments,
                        const sym::Substitution& sizes);
  /// Lets new symbols stand for these, and returns them.
  sym::Exprs renew(const sym::Exprs& symbols);
  bool refines() const { return openSizes_ == OpenSizes::Refine; }

 protected:
  virtual void copyNode(const ir::Node& node, ir::Builder& builder);

  /// Adds the nodes of a block that belongs to what is being copied, and returns its results.
  ir::Values splice(ir::Builder& builder, const ir::Block& block, const ir::Values& arguments);
  /// Lets `results` stand for the node's outputs, and their sizes for the symbols that it defines.
  void adopt(const ir::Node& node, const ir::Values& results, ir::Builder& builder);
  /// Keeps the nodes that `build` adds only if it returns.
  static ir::Values transact(ir::Builder& builder, const std::function<ir::Values(ir::Builder&)>& build);
  /// Adds a call of what a `function` node, which is a copy already, stands for.
  ir::Values callThrough(ir::Builder& builder, const ir::Node& function, const ir::Values& arguments) const;

  ir::Value copyOf(const ir::Value& value) const;
  ir::Values copiesOf(const ir::Values& values) const;
  sym::Exprs copiesOf(const sym::Exprs& exprs) const { return sym::substitute(exprs, frame_.sizes); }
  void bind(const ir::Value& value, ir::Value copy) { frame_.values[value] = std::move(copy); }
  void bind(const sym::Expr& symbol, sym::Expr size) { frame_.sizes[symbol] = std::move(size); }

  const ir::Module& module() const { return module_; }
  const ir::Function& functionNamed(const std::string& name) const { return module_.functions.at(name); }
  /// How many blocks are around the node that is being added.
  int64_t nesting() const { return nesting_; }

 private:
  struct Frame {
    std::unordered_map<ir::Value, ir::Value> values;
    sym::Substitution sizes;
  };

  ir::Values addCopy(const ir::Node& node, ir::Builder& builder);
  ir::Values copyLoop(const ir::Node& loop, ir::Builder& builder);
  ir::Value fit(ir::Builder& builder, const ir::Value& value, const ir::Type& original) const;
  ir::Value newValueLike(const ir::Value& value) const;

  const ir::Module& module_;
  OpenSizes openSizes_;
  Frame frame_;
  int64_t nesting_ = 0;
};

/// Runs a pass that is written with a Cloner, and removes dead code. Exact sizes may show that some node
/// cannot succeed, which is for the run to report, so in that case the pass runs again and keeps them open.
ir::Module refineIfPossible(const std::function<ir::Module(OpenSizes)>& pass);

/// Replaces each body of `module`, which is the cloner's, by its copy.
void copyInPlace(ir::Module& module, Cloner& cloner);

/// Changes a variable until the end of the scope.
template <typename T>
class Scoped {
 public:
  Scoped(T& variable, T value) : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

}  // namespace kiln::passes
