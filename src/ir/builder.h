#pragma once

#include <deque>
#include <set>
#include <string>
#include <unordered_map>

#include "ir/module.h"

namespace kiln::ir {

/// Appends nodes to one block, working out their types. A nested block has a builder of its own.
class Builder {
 public:
  /// `outer` builds the enclosing block, and must outlive this builder.
  explicit Builder(const Builder* outer = nullptr);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder() = default;

  /// The model's node on whose behalf nodes are added from now on.
  void setOrigin(std::string origin) { origin_ = std::move(origin); }
  const std::string& origin() const { return origin_; }

  /// Applies an operator that has a definition, after `require` nodes for whatever it could not prove.
  /// An optional operand may be null, and attributes that have defaults may be left out. Throws a ModelError
  /// whose message continues `node "name" ...`.
  /// A subclass may fold the call instead of adding a node.
  virtual Values addMany(const Op& op, Values inputs, Attributes attributes);
  /// For an operator with one output.
  Value add(const Op& op, Values inputs, Attributes attributes = {});

  /// Adds a run-time check, unless this block or one around it has made it already.
  void require(const Requirement& requirement);
  /// New symbols in `range` for the elements of an i64 tensor of fixed size.
  sym::Exprs readSizes(const Value& tensor, sym::Range range = {0, sym::kMaxSize});
  /// Appends a complete node as it is.
  void append(Node node);

  /// The node that makes `value`, in this block or one around it. Null for parameters and constants.
  const Node* producer(const Value& value) const;

  Block finish(Values parameters, Values results);

 private:
  bool hasChecked(const sym::Expr& slack) const;

  const Builder* outer_;
  std::string origin_;
  std::deque<Node> nodes_;
  std::unordered_map<Value, const Node*> producers_;
  std::set<sym::Expr> checked_;
};

}  // namespace kiln::ir
