#include "schedule/cpu/winograd_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

#include "eval/compute.h"
#include "schedule/cpu/packing.h"
#include "schedule/derived.h"
#include "support/element.h"

namespace kiln::schedule::cpu {
namespace {

constexpr int64_t kTaps = 9;
/// Multiples of a power of two count up to this many times it. Trained weights of 16 bits span more.
constexpr double kMostSteps = 1024;
/// Training leaves dead filters of a few denormal steps, which count nothing.
constexpr double kLeastLiveWeight = 0x1p-40;
/// Weights that a formula gives are judged by a corner of them.
constexpr int64_t kSampledChannels = 32;
constexpr int64_t kSampledColumns = 4;

/// One column of weights that are [tapY, tapX, channel, column].
class Filter {
 public:
  Filter(const Tensor& weights, int64_t column) : weights_(weights), column_(column) {}

  /// Whether its weights have one magnitude, are whole, or are few steps of a power of two.
  bool counts() const {
    double largest = 0;
    double step = INFINITY;
    bool areAlike = true;
    for (int64_t i = 0; i < kTaps * channels(); ++i) {
      const double size = std::abs(at(i % kTaps, i / kTaps));
      if (size == 0 || !std::isfinite(size)) continue;
      areAlike = areAlike && (largest == 0 || size == largest);
      largest = std::max(largest, size);
      step = std::min(step, lowestBitOf(size));
      if (!areAlike && step < 1 && largest > kMostSteps * step) return false;
    }
    return largest >= kLeastLiveWeight;
  }

  bool isMasked() const {
    const auto taps = std::views::iota(int64_t{0}, kTaps);
    const auto all = std::views::iota(int64_t{0}, channels());
    const auto ignoresTap = [&](int64_t tap) {
      return std::ranges::all_of(all, [&](int64_t channel) { return at(tap, channel) == 0; });
    };
    const auto ignoresChannel = [&](int64_t channel) {
      return std::ranges::all_of(taps, [&](int64_t tap) { return at(tap, channel) == 0; });
    };
    return std::ranges::any_of(taps, ignoresTap) ||
           2 * std::ranges::count_if(all, ignoresChannel) >= channels();
  }

 private:
  static double lowestBitOf(double size) {
    constexpr int kDigits = std::numeric_limits<double>::digits;
    int exponent = 0;
    const auto digits = static_cast<uint64_t>(std::ldexp(std::frexp(size, &exponent), kDigits));
    return std::ldexp(1, exponent - kDigits + std::countr_zero(digits));
  }

  int64_t channels() const { return weights_.shape()[2]; }

  double at(int64_t tap, int64_t channel) const {
    const Tensor::Dims& strides = weights_.strides();
    const int64_t offset =
        tap / 3 * strides[0] + tap % 3 * strides[1] + channel * strides[2] + column_ * strides[3];
    return readFloat(weights_.dtype(), weights_.data() + offset * byteSize(weights_.dtype()));
  }

  const Tensor& weights_;
  int64_t column_;
};

/// Absent unless the element follows from constants and its own axes alone.
std::optional<Tensor> sampleWeights(const ir::Scalar& element, const Contraction& c, const Geometry& g) {
  const sym::Exprs axes{g.depth[0], g.depth[1], sym::index("channel", std::min(g.channels, kSampledChannels)),
                        sym::index("column", std::min(g.columns, kSampledColumns))};
  const ir::Scalar body = substitute(element, {{g.depth[2], axes[2]}, {c.column, axes[3]}});
  bool isKnown = std::ranges::all_of(
      freeSymbols(body), [&](const sym::Expr& symbol) { return std::ranges::count(axes, symbol) > 0; });
  visit(body,
        [&](const ir::Scalar& node) { isKnown = isKnown && (!node->tensor || node->tensor->constant); });
  return isKnown ? std::optional(eval::materialize({axes, body}, {})) : std::nullopt;
}

std::optional<Tensor> knownWeights(const Plan& plan, const Contraction& c, const Geometry& g) {
  if (auto view = viewWeights(plan, c, g.depth)) return view;
  return sampleWeights(inlineDerived(plan, inlineDerived(plan, c.right.whole)), c, g);
}

}  // namespace

bool promisesExactSums(const Plan& plan, const Contraction& contraction, const Geometry& geometry) {
  const std::optional<Tensor> weights = knownWeights(plan, contraction, geometry);
  if (!weights) return true;
  const auto columns = std::views::iota(int64_t{0}, weights->shape().back());
  return std::ranges::any_of(columns, [&](int64_t column) { return Filter(*weights, column).counts(); }) ||
         std::ranges::all_of(columns, [&](int64_t column) { return Filter(*weights, column).isMasked(); });
}

}  // namespace kiln::schedule::cpu
