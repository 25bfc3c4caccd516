#include "ops/layers/rotary.h"

#include "ops/common/formulas.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;

namespace {

Values expandRotaryEmbedding(Builder& builder, Call& call) {
  const auto working = [&](size_t position, std::string_view role) {
    checkFloat(call[position]);
    checkLeastRank(call[position], 1, role);
    return ops::cast(builder, call[position], workingType(call[0]->type.dtype));
  };
  const Value x = working(0, "data");
  const Value cosines = working(1, "cosines");
  const Value sines = working(2, "sines");
  const sym::Expr pairs = cosines->type.shape.back();
  call.requireEqual(pairs, sines->type.shape.back(), "has {} cosines and {} sines");
  Shape shape = x->type.shape;
  const sym::Expr rest = std::exchange(shape.back(), pairs * 2) - pairs * 2;

  const bool interleaved = flagAttribute(call, "interleaved");
  const Value real = sliceAxis(builder, x, -1, 0, pairs, interleaved ? 2 : 1);
  const Value imaginary = sliceAxis(builder, x, -1, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  const int64_t partAxis = interleaved ? -1 : -2;
  const auto mix = [&](const Value& first, const Op& sign, const Value& second) {
    const Value sum = builder.add(sign, {mul(builder, first, cosines), mul(builder, second, sines)});
    return unsqueeze(builder, sum, {partAxis});
  };
  const Values parts{mix(real, kSub, imaginary), mix(imaginary, kAdd, real)};
  Value y = reshape(builder, concat(builder, parts, partAxis), shape);
  if (rest != 0) y = concat(builder, {y, sliceAxis(builder, x, -1, pairs * 2, rest)}, -1);
  return {ops::cast(builder, y, call[0]->type.dtype)};
}

}  // namespace

const Op kRotaryEmbedding{
    .name = "rotary_embedding",
    .doc =
        "Turns pairs of features of the last axis by the angles whose cosines and sines [..., pairs] are "
        "given. Pair i is the features i and i + pairs, or if `interleaved` 2i and 2i + 1. The rest stay.",
    .operands = {"x", "cosines", "sines"},
    .attributes = {{"interleaved", Takes::Flag, int64_t{0}}},
    .expand = expandRotaryEmbedding};

extern const Family kRotations{"Layers", {&kRotaryEmbedding}};

}  // namespace kiln::ops
