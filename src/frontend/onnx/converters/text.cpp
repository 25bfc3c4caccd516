#include <algorithm>

#include "frontend/onnx/operators.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/scatter.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/windows/neighbours.h"

namespace kiln::frontend::onnx {
namespace {

/// For each row of `tokens`, how often it holds each n-gram of the pool.
ir::Value countPool(Context& context, const ir::Value& tokens) {
  ir::Builder& builder = context.builder;
  const ir::Integers& pool = context.attribute("pool_int64s").integers;
  ir::Integers starts = context.attribute("ngram_counts").integers;
  starts.push_back(std::ssize(pool));
  if (starts.front() != 0 || !std::ranges::is_sorted(starts))
    throw ModelError("has ngram_counts that do not divide its pool");
  const int64_t skips = context.integer("max_skip_count");
  if (skips < 0) throw ModelError("has the negative max_skip_count {}", skips);

  ir::Values counts;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const auto items = std::span(pool).subspan(starts[length - 1], starts[length] - starts[length - 1]);
    if (std::ssize(items) % length != 0)
      throw ModelError("has {} items for n-grams of {}", items.size(), length);
    const ir::Value grams =
        ir::makeConstant(Tensor::fromIntegers(DType::I64, {std::ssize(items) / length, length}, items));
    const bool isWanted =
        length >= context.integer("min_gram_length") && length <= context.integer("max_gram_length");
    const sym::Expr maxStep =
        length == 1 ? 1 : sym::min(std::min(skips, sym::kMaxSize), tokens->type.shape[1]) + 1;
    counts.push_back(ops::countGrams(builder, tokens, grams, isWanted ? maxStep : 0));
  }
  return ops::concat(builder, counts, 1);
}

ir::Value weigh(Context& context, const ir::Value& counts) {
  ir::Builder& builder = context.builder;
  ir::Value y = ops::cast(builder, counts, DType::F32);
  const std::string_view mode = context.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = ops::minimum(builder, y, ops::scalar(DType::F32, 1));
  const std::vector<double> weights = context.reals("weights");
  if (mode == "TF" || weights.empty()) return y;
  return ops::mul(builder, y,
                  ir::makeConstant(Tensor::fromFloats(DType::F32, {std::ssize(weights)}, weights)));
}

ir::Value tfIdfVectorizer(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Type& type = context[0]->type;
  if (!isInteger(type.dtype) || type.rank() < 1 || type.rank() > 2)
    throw ModelError("needs a vector or a matrix of integers, not {}", type.toString());
  const sym::Expr rows = type.rank() == 2 ? type.shape[0] : 1;
  const ir::Value counts = countPool(
      context, ops::reshape(builder, ops::cast(builder, context[0], DType::I64), {rows, type.shape.back()}));

  const ir::Integers& columns = context.attribute("ngram_indexes").integers;
  context.requireEqual(std::ssize(columns), counts->type.shape[1], "has {} ngram_indexes for {} n-grams");
  if (columns.empty() || std::ranges::min(columns) < 0)
    throw ModelError("needs ngram_indexes that are not negative");
  const sym::Expr width = sym::Expr(std::ranges::max(columns)) + 1;
  const ir::Value zeros = ops::broadcastTo(builder, ops::scalar(DType::F32, 0), {rows, width});
  const ir::Value targets = ops::broadcastTo(builder, integerVector(columns), counts->type.shape);
  const ir::Value y = ops::scatterElements(builder, zeros, targets, weigh(context, counts), 1, "add");
  return type.rank() == 2 ? y : ops::squeeze(builder, y, {0});
}

}  // namespace

Converters textConverters() { return {{"TfIdfVectorizer", tfIdfVectorizer}}; }

}  // namespace kiln::frontend::onnx
