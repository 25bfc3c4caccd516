#pragma once

#include <unordered_map>

#include "ir/value.h"

namespace kiln::eval {

struct Closure;

/// What a value is at run time: a function if that is set, and otherwise a tensor.
struct Datum {
  Tensor tensor;
  std::shared_ptr<const Closure> function;
  /// What the tensor would be if earlier nodes had rounded otherwise. See rounding.h.
  std::vector<Tensor> variants;
};

/// The values and the symbols that have a value at some point of a run.
class Environment {
 public:
  const Tensor& tensor(const ir::Value& value) const;
  void bind(const ir::Value& value, Tensor tensor) { data_[value] = {std::move(tensor)}; }
  Datum datum(const ir::Value& value) const;
  void bind(const ir::Value& value, Datum datum) { data_[value] = std::move(datum); }
  bool knows(const ir::Value& value) const { return data_.contains(value); }
  void release(const ir::Value& value) { data_.erase(value); }
  Environment symbolsOnly() const;

  void bind(const sym::Expr& symbol, int64_t value) { symbols_[symbol.asAtom()->id] = value; }
  bool knows(const sym::Expr& symbol) const { return symbols_.contains(symbol.asAtom()->id); }
  /// These throw InputError if the arithmetic overflows.
  int64_t valueOf(const sym::Atom& atom) const;
  int64_t valueOf(const sym::Expr& expr) const;
  Tensor::Dims valuesOf(const sym::Exprs& exprs) const;

 private:
  std::unordered_map<ir::Value, Datum> data_;
  std::unordered_map<uint64_t, int64_t> symbols_;
};

/// What an atom that is no symbol gives for these operands.
int64_t applyAtom(sym::Atom::Kind kind, int64_t left, int64_t right);

/// Throws the InputError for an index that data chose, unless it is in range.
void checkIndex(int64_t index, int64_t size, const std::string& origin);

}  // namespace kiln::eval
