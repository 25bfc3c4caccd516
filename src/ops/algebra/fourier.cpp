// The discrete Fourier transform, as a few products with small bases. Write a position in the digits of some
// radices. Each stage sums over one digit of the sample and yields one digit of the frequency:
//
//   [rows * radix, parts, done]  ->  turned by [radix, parts, done]  ->  [rows, parts, radix * done]
//
// A length with a large prime factor, or a symbolic one, becomes a convolution of a handier length, which is
// Bluestein's method. In here, signals are [batch..., parts, samples], so that vectors run along the samples.

#include <algorithm>
#include <map>
#include <numbers>

#include "ops/algebra/matmul.h"
#include "ops/algebra/signal.h"
#include "ops/common/constants.h"
#include "ops/common/formulas.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/movement/pad.h"
#include "ops/table.h"
#include "sym/bounds.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

extern const Op kPhasors, kChirp, kFourierTransform;

namespace {

constexpr int64_t kLargestRadix = 64;
/// A stage's pass over the signal takes about as long as this much more radix.
constexpr int64_t kStageCost = 24;
/// A table of this many complex numbers is small enough to be folded into a constant.
constexpr int64_t kFoldedPhasors = 4096;
/// A symbolic length has a fixed radix, which fills vectors, then some up to a limit, and one for the rest.
constexpr int64_t kFixedRadix = 16;
constexpr int64_t kLimitedRadix = 48;
constexpr size_t kSymbolicStages = 4;

/// One part of exp(-2 pi i * steps / period).
Scalar phasorPart(const Expr& steps, const Expr& period, const Expr& part) {
  const Scalar turns =
      indexAs(DType::F64, steps) / indexAs(DType::F64, period) + indexAs(DType::F64, part) / 4;
  return ir::apply(Arithmetic::Cos, {turns * (2 * std::numbers::pi)});
}

Compute definePhasors(Call& call) {
  const Exprs axes = makeAxes({sizeAttribute(call, "rows"), 2, sizeAttribute(call, "columns")});
  return {axes, phasorPart(axes[0] * axes[2], sizeAttribute(call, "period"), axes[1])};
}

Compute defineChirp(Call& call) {
  const Expr length = sizeAttribute(call, "length");
  const Exprs axes = makeAxes({2, length});
  return {axes, phasorPart(sym::mod(axes[1] * axes[1], length * 2), length * 2, axes[0])};
}

/// The cheapest radices whose product is `length`, the largest first. None if a prime factor is too large.
Exprs radicesOf(int64_t length) {
  // By the product that is still missing: the cost so far, and the radices.
  std::map<int64_t, std::pair<int64_t, Integers>, std::greater<>> best{{length, {}}};
  for (const auto& [rest, plan] : best) {
    for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
      if (rest % radix != 0) continue;
      auto longer = plan;
      longer.first += radix + kStageCost;
      longer.second.push_back(radix);
      auto& known = best.try_emplace(rest / radix, longer).first->second;
      known = std::min(known, longer);
    }
  }
  Integers& radices = best[1].second;
  std::ranges::sort(radices, std::greater());
  return {radices.begin(), radices.end()};
}

/// Radices whose product is at least `length`.
Exprs radicesCovering(const Expr& length) {
  if (const auto known = length.constant()) {
    int64_t shortest = INT64_MAX;
    for (const int64_t odd : {1, 3, 5, 7, 9, 15}) {
      int64_t candidate = odd * kFixedRadix;
      while (candidate < *known) candidate *= 2;
      shortest = std::min(shortest, candidate);
    }
    return radicesOf(shortest);
  }
  Exprs radices{kFixedRadix};
  for (int64_t covered = kFixedRadix; covered < sym::rangeOf(length).highest; covered *= kLimitedRadix) {
    const Expr missing = sym::max(sym::ceilDiv(length, covered), 1);
    if (radices.size() + 1 == kSymbolicStages) return joined(radices, Exprs{missing});
    radices.push_back(sym::min(missing, kLimitedRadix));
  }
  return radices;
}

/// What is wanted of a transform.
struct Wanted {
  bool inverse = false;
  Expr parts = 2;
  Expr outputs;
};

class Transformer {
 public:
  explicit Transformer(Builder& builder) : b_(builder) {}

  /// Of x[..., samples, parts], by a single product.
  Value directly(const Value& x, const Fourier& options, const Wanted& wanted) {
    const Shape& shape = x->type.shape;
    const Shape result{wanted.outputs, wanted.parts};
    const Value matrix = basis(options.length, joined({shape.end() - 2, shape.end()}, result), wanted.inverse,
                               options.oneSided);
    const Expr depth = shape.rbegin()[1] * shape.back();
    const Value product =
        matmul(b_, withLastAxes(x, 2, {depth}), reshape(b_, matrix, {depth, sym::product(result)}));
    return withLastAxes(product, 1, result);
  }

  /// The length is the product of the radices.
  Value inStages(const Value& x, const Exprs& radices, const Wanted& wanted) {
    Value y = firstStage(x, radices, wanted.inverse);
    Shape last{2, radices[0]};
    for (size_t stage = 1; stage < radices.size(); ++stage) {
      const Expr& radix = radices[stage];
      const Expr done = last[1];
      const Expr rows = sym::product(std::span(radices).subspan(stage + 1));
      const bool isLast = stage + 1 == radices.size();
      const Expr parts = isLast ? wanted.parts : 2;
      const Expr kept = isLast && done.isConstant() ? sym::ceilDiv(wanted.outputs, done) : radix;
      y = times(withLastAxes(y, stage == 1 ? 2 : 3, {rows, radix, 2, done}), twiddles(radix, done),
                wanted.inverse);
      const Value matrix = transpose(b_, basis(radix, {radix, 2, kept, parts}, wanted.inverse), {3, 2, 0, 1});
      y = matmul(b_, reshape(b_, matrix, {parts * kept, radix * 2}), withLastAxes(y, 3, {radix * 2, done}));
      last = {parts, kept * done};
    }
    return firstSamples(withLastAxes(y, radices.size() == 1 ? 2 : 3, last), wanted.outputs);
  }

  /// Since 2jk = j² + k² - (k - j)², the transform is a convolution between two products with a chirp.
  Value byConvolution(const Value& x, const Expr& length, const Wanted& wanted) {
    Value chirp = b_.add(kChirp, {}, {{"length", Exprs{length}}});
    if (wanted.inverse) chirp = mul(b_, chirp, perPart(1, -1));
    const Value mirrored = concat(
        b_, {sliceAxis(b_, chirp, 1, length - 1, length - 1, -1), firstSamples(chirp, wanted.outputs)}, 1);
    const Expr needed = mirrored->type.shape[1];
    const Exprs radices = radicesCovering(needed);
    const Wanted whole{.outputs = sym::product(radices)};
    const Value filter = inStages(mul(b_, mirrored, perPart(1, -1)), radices, whole);
    const Value spectrum = inStages(times(x, firstSamples(chirp, x->type.shape.back())), radices, whole);
    const Value sums = inStages(times(spectrum, filter), radices, {.inverse = true, .outputs = needed});
    const int64_t axis = x->type.rank() - 1;
    Value y =
        times(sliceAxis(b_, sums, axis, length - 1, wanted.outputs), firstSamples(chirp, wanted.outputs));
    y = sliceAxis(b_, y, axis - 1, 0, wanted.parts);
    return wanted.inverse ? div(b_, y, number(length)) : y;
  }

  /// Doubles the frequencies that also stand for their mirror images.
  Value withMirrorImages(const Value& x, const Expr& length) {
    const Value twice = mul(b_, cast(b_, iota(b_, x->type.shape.back()), DType::F64), number(2));
    const Value isAlone = b_.add(kOr, {equal(b_, twice, number(0)), equal(b_, twice, number(length))});
    return mul(b_, x, select(b_, isAlone, number(1), number(2)));
  }

  Value swapLastAxes(const Value& x) {
    Integers order = axisRange(0, x->type.rank());
    std::swap(order.rbegin()[0], order.rbegin()[1]);
    return transpose(b_, x, order);
  }

 private:
  /// Gives [rows, parts * radix], with the rows in an order that has each later stage sum over neighbours.
  Value firstStage(const Value& x, const Exprs& radices, bool inverse) {
    const int64_t batchRank = x->type.rank() - 2;
    const Expr parts = x->type.shape[batchRank] == 1 ? 1 : 2;
    const Expr& radix = radices[0];
    const Value digits = withLastAxes(paddedTo(x, parts, sym::product(radices)), 2, joined({parts}, radices));
    Integers order = axisRange(0, digits->type.rank());
    std::reverse(order.begin() + batchRank, order.end());
    std::swap(order.rbegin()[0], order.rbegin()[1]);
    const Value rows = withLastAxes(transpose(b_, digits, order), radices.size() + 1,
                                    {sym::product(std::span(radices).subspan(1)), parts * radix});
    const Value matrix = transpose(b_, basis(radix, {radix, parts, radix, 2}, inverse), {1, 0, 3, 2});
    return matmul(b_, rows, reshape(b_, matrix, {parts * radix, radix * 2}));
  }

  Value basis(const Expr& length, const Shape& shape, bool inverse, bool oneSided = false) {
    return b_.add(kFourierBasis, {b_.add(kRootsOfUnity, {}, {{"length", Exprs{length}}})},
                  {{"shape", shape}, {"inverse", int64_t{inverse}}, {"one_sided", int64_t{oneSided}}});
  }

  Value phasors(const Expr& rows, const Expr& columns, const Expr& period) {
    return b_.add(kPhasors, {},
                  {{"rows", Exprs{rows}}, {"columns", Exprs{columns}}, {"period", Exprs{period}}});
  }

  /// A large table is made on each run, from two small ones, since a product costs far less than a cosine.
  Value twiddles(const Expr& radix, const Expr& done) {
    int64_t fine = kFixedRadix;
    if (radix.isConstant() && done.isConstant()) {
      fine = kFoldedPhasors / radix.offset();
      while (done.offset() % fine != 0) --fine;
    }
    Value low = phasors(radix, fine, radix * done);
    if (done == fine) return low;
    const Expr coarse = sym::floorDiv(done, fine);
    const Value high = unsqueeze(b_, swapLastAxes(phasors(radix, coarse, radix * coarse)), {3});
    const Value table = times(unsqueeze(b_, low, {1}), high);
    return reshape(b_, transpose(b_, table, {0, 2, 1, 3}), {radix, 2, done});
  }

  /// The complex product with `factor`, or with its conjugate.
  Value times(Value x, const Value& factor, bool conjugate = false) {
    const int64_t axis = x->type.rank() - 2;
    const double sign = conjugate ? -1 : 1;
    if (x->type.shape[axis] == 1) return mul(b_, mul(b_, x, factor), perPart(1, sign));
    x = paddedTo(x, 2, x->type.shape.back());
    const auto part = [&](int64_t which) { return sliceAxis(b_, factor, factor->type.rank() - 2, which, 1); };
    const Value crossed = mul(b_, sliceAxis(b_, x, axis, 1, 2, -1), part(1));
    return add(b_, mul(b_, x, part(0)), mul(b_, crossed, perPart(-sign, sign)));
  }

  Value paddedTo(const Value& x, const Expr& parts, const Expr& samples) {
    const Exprs none(x->type.rank(), 0);
    Exprs after = none;
    after.rbegin()[1] = parts - x->type.shape.rbegin()[1];
    after.back() = samples - x->type.shape.back();
    return after == none ? x : pad(b_, x, none, after, number(0));
  }

  Value firstSamples(const Value& x, const Expr& count) {
    return sliceAxis(b_, x, x->type.rank() - 1, 0, count);
  }

  /// Reshapes the last `count` axes.
  Value withLastAxes(const Value& x, size_t count, const Shape& sizes) {
    return reshape(b_, x, joined({x->type.shape.begin(), x->type.shape.end() - count}, sizes));
  }

  Value number(const Expr& size) {
    if (size.isConstant()) return scalar(DType::F64, static_cast<double>(size.offset()));
    return cast(b_, sizes(b_, {size}, {}), DType::F64);
  }

  static Value perPart(double real, double imaginary) {
    return makeConstant(Tensor::fromFloats(DType::F64, {2, 1}, std::vector{real, imaginary}));
  }

  Builder& b_;
};

Values expandFourierTransform(Builder& builder, Call& call) {
  checkFloat(call[0]);
  checkLeastRank(call[0], 2, "a signal");
  const Fourier options{sizeAttribute(call, "length"), flagAttribute(call, "inverse"),
                        flagAttribute(call, "one_sided")};
  const Expr& length = options.length;
  const Shape& shape = call[0]->type.shape;
  call.requireNonNegative(length - 1, "needs a positive length, not {}", {length});
  call.requireNonNegative(2 - shape.back(), "needs real or complex numbers, not {} parts", {shape.back()});
  const Expr spectrum = options.oneSided ? sym::floorDiv(length, 2) + 1 : length;
  const bool mirrors = options.inverse && options.oneSided;
  const Wanted wanted{options.inverse, mirrors ? 1 : 2, options.inverse ? length : spectrum};
  const int64_t axis = std::ssize(shape) - 2;
  const Expr used = sym::min(shape[axis], options.inverse ? spectrum : length);
  Value x = cast(builder, sliceAxis(builder, call[0], axis, 0, used), DType::F64);

  Transformer transformer(builder);
  if (sym::provesAtMost(length, kLargestRadix)) return {transformer.directly(x, options, wanted)};
  x = transformer.swapLastAxes(x);
  if (mirrors) x = transformer.withMirrorImages(x, length);
  const Exprs radices = length.isConstant() ? radicesOf(length.offset()) : Exprs();
  return {transformer.swapLastAxes(radices.empty() ? transformer.byConvolution(x, length, wanted)
                                                   : transformer.inStages(x, radices, wanted))};
}

}  // namespace

const Op kPhasors{.name = "phasors",
                  .doc = "[rows, 2, columns]: the parts of exp(-2 pi i * row * column / period).",
                  .attributes = {{"rows", Takes::Size}, {"columns", Takes::Size}, {"period", Takes::Size}},
                  .traits = Trait::Internal,
                  .compute = definePhasors};
const Op kChirp{.name = "chirp",
                .doc = "[2, length]: the parts of exp(-pi i * k * k / length).",
                .attributes = {{"length", Takes::Size}},
                .traits = Trait::Internal,
                .compute = defineChirp};
const Op kFourierTransform{.name = "fourier_transform",
                           .doc = "The discrete Fourier transform of x[..., samples, parts], in float64.",
                           .operands = {"x"},
                           .attributes = {{"length", Takes::Size},
                                          {"inverse", Takes::Flag, false},
                                          {"one_sided", Takes::Flag, false}},
                           .traits = Trait::Internal,
                           .expand = expandFourierTransform};

extern const Family kFourierSteps{"Products", {&kFourierTransform, &kPhasors, &kChirp}};

Value fourier(Builder& builder, const Value& x, const Fourier& options) {
  return builder.add(kFourierTransform, {x},
                     {{"length", Exprs{options.length}},
                      {"inverse", int64_t{options.inverse}},
                      {"one_sided", int64_t{options.oneSided}}});
}

}  // namespace kiln::ops
