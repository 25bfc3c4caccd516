#include "schedule/cpu/winograd_transforms.h"

#include <functional>
#include <numbers>

namespace kiln::schedule::cpu {
namespace {

using loop::Value;
using Line = std::vector<Value>;

/// F(4, 3) interpolates at 0, ±kSmall, ±kLarge and infinity, which loses less than ±1 and ±2 do.
/// F(2, 3) interpolates at 0, ±1 and infinity.
constexpr double kLarge = std::numbers::sqrt2;
constexpr double kSmall = 1 / kLarge;

Value scale(loop::Builder& b, double factor, Value x) { return b.mul(x, b.constant(x.type, factor)); }

/// factor * x + y
Value scaleAdd(loop::Builder& b, double factor, Value x, Value y) {
  return b.mulAdd(x, b.constant(x.type, factor), y);
}

/// Transforms the columns, then the rows.
Square transformBothWays(const Square& square, size_t side,
                         const std::function<Line(const Line&)>& transform) {
  std::vector<Line> columns;
  for (size_t x = 0; x < side; ++x) {
    Line column;
    for (size_t y = 0; y < side; ++y) column.push_back(square[y * side + x]);
    columns.push_back(transform(column));
  }
  Square result;
  for (size_t y = 0; y < columns.front().size(); ++y) {
    Line row;
    for (const Line& column : columns) row.push_back(column[y]);
    for (const Value& value : transform(row)) result.push_back(value);
  }
  return result;
}

}  // namespace

Square transformWeights(loop::Builder& b, int m, const Square& weights) {
  const auto points =
      m == 2 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, kSmall, -kSmall, kLarge, -kLarge};
  Square wide;
  for (const Value& weight : weights) wide.push_back(b.cast(DType::F64, weight));
  Square result = transformBothWays(wide, 3, [&](const Line& g) {
    Line line;
    for (const double point : points) {
      double distances = 1;
      for (const double other : points) distances *= other == point ? 1 : point - other;
      line.push_back(scale(b, 1 / distances,
                           point == 0 ? g[0] : scaleAdd(b, point, scaleAdd(b, point, g[2], g[1]), g[0])));
    }
    line.push_back(g[2]);
    return line;
  });
  for (Value& value : result) value = b.cast(DType::F32, value);
  return result;
}

Square transformInput(loop::Builder& b, int m, const Square& input) {
  return transformBothWays(input, m + 2, [&](const Line& d) -> Line {
    if (m == 2) return {b.sub(d[2], d[0]), b.add(d[2], d[1]), b.sub(d[2], d[1]), b.sub(d[3], d[1])};
    const Value smallEven = scaleAdd(b, -2, d[2], d[4]);
    const Value smallOdd = scaleAdd(b, -2, d[1], d[3]);
    const Value largeEven = scaleAdd(b, -0.5, d[2], d[4]);
    const Value largeOdd = scaleAdd(b, -0.5, d[1], d[3]);
    return {scaleAdd(b, -2.5, d[2], b.add(d[0], d[4])), scaleAdd(b, kSmall, smallOdd, smallEven),
            scaleAdd(b, -kSmall, smallOdd, smallEven),  scaleAdd(b, kLarge, largeOdd, largeEven),
            scaleAdd(b, -kLarge, largeOdd, largeEven),  scaleAdd(b, -2.5, d[3], b.add(d[1], d[5]))};
  });
}

Square transformOutput(loop::Builder& b, int m, const Square& products) {
  return transformBothWays(products, m + 2, [&](const Line& p) -> Line {
    const Value sum = b.add(p[1], p[2]);
    const Value difference = b.sub(p[1], p[2]);
    if (m == 2) return {b.add(p[0], sum), b.add(difference, p[3])};
    const Value largeSum = b.add(p[3], p[4]);
    const Value largeDifference = b.sub(p[3], p[4]);
    return {b.add(b.add(p[0], sum), largeSum),
            scaleAdd(b, kSmall, difference, scale(b, kLarge, largeDifference)),
            scaleAdd(b, 0.5, sum, scale(b, 2, largeSum)),
            scaleAdd(b, kSmall / 2, difference, scaleAdd(b, kLarge * 2, largeDifference, p[5]))};
  });
}

}  // namespace kiln::schedule::cpu
