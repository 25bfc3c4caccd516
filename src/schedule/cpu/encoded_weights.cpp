#include "schedule/cpu/encoded_weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "schedule/cpu/packing.h"
#include "schedule/estimate.h"
#include "support/element.h"
#include "support/progress.h"

namespace kiln::schedule::cpu {
namespace {

/// Columns are encoded this many at a time, in loops that the host's compiler vectorises.
constexpr int64_t kStrip = 32;
using StripRow = std::array<float, kStrip>;

constexpr float kHugeWeight = 0x1p62F;
constexpr float kTinyWeight = 0x1p-62F;

/// The value of each bit pattern of a 16-bit float.
std::vector<float> valuesOf(DType dtype) {
  std::vector<float> values;
  for (uint32_t bits = 0; byteSize(dtype) == 2 && bits <= UINT16_MAX; ++bits)
    values.push_back(static_cast<float>(readFloat(dtype, reinterpret_cast<const std::byte*>(&bits))));
  return values;
}

class WeightEncoder {
 public:
  WeightEncoder(const EncodedLayout& layout, const Tensor& source)
      : layout_(layout),
        source_(source),
        columns_(source.shape().back()),
        depth_(layout.depth().total().offset()),
        batches_(source.elementCount() / columns_ / depth_),
        steps_(layout.depth().steps().offset()),
        halves_(valuesOf(source.dtype())),
        strip_(batches_ * depth_),
        words_(Tensor::allocate(DType::I32, {batches_, steps_ * layout.panelRowsPerStep(), columns_})) {}

  std::optional<Tensor> run() {
    const int64_t stretch = layout_.depth().stretch;
    for (first_ = 0; first_ < columns_; first_ += kStrip) {
      checkpoint();
      readStrip();
      for (int64_t i = 0; i < batches_ * steps_; ++i) {
        const int64_t start = i % steps_ * stretch;
        const auto rows =
            std::span(strip_).subspan(i / steps_ * depth_ + start, std::min(stretch, depth_ - start));
        if (!encodeStretch(rows, i * layout_.panelRowsPerStep())) return std::nullopt;
      }
    }
    return largest_ > 0 && largest_ < kTinyWeight ? std::nullopt : std::optional(words_);
  }

 private:
  int64_t width() const { return std::min(kStrip, columns_ - first_); }

  void readStrip() {
    Tensor::Dims shape = source_.shape();
    shape.back() = width();
    const Tensor part = source_.view(shape, source_.strides(), first_ * source_.strides().back());
    if (halves_.empty() && width() == kStrip) {
      part.copyTo(reinterpret_cast<std::byte*>(strip_.data()));
      return;
    }
    const Tensor dense = part.contiguous();
    const auto* halves = reinterpret_cast<const uint16_t*>(dense.data());
    const auto* floats = reinterpret_cast<const float*>(dense.data());
    for (StripRow& row : strip_) {
      row.fill(0);
      for (int64_t i = 0; i < width(); ++i) row[i] = halves_.empty() ? *floats++ : halves_[*halves++];
    }
  }

  void writeRow(int64_t row, const void* words) {
    std::memcpy(words_.mutableData() + (row * columns_ + first_) * 4, words, width() * 4);
  }

  bool encodeStretch(std::span<StripRow> rows, int64_t firstRow) {
    std::array<double, kStrip> squares{};
    StripRow peaks{};
    for (const StripRow& row : rows) {
      for (int64_t i = 0; i < kStrip; ++i) squares[i] += double{row[i]} * row[i];
      for (int64_t i = 0; i < kStrip; ++i) peaks[i] = std::max(peaks[i], std::abs(row[i]));
    }
    largest_ = std::max(largest_, std::ranges::max(peaks));
    if (largest_ > kHugeWeight || std::ranges::any_of(squares, [](double sum) { return std::isnan(sum); }))
      return false;
    if (layout_.unit().isScaled()) writeRow(firstRow, scale(rows, squares, peaks).data());

    for (int64_t part = 0; part < layout_.unit().encoding->parts; ++part) {
      if (part > 0) subtractBfloats(rows);
      terms_.assign(layout_.depth().stretch * kStrip, 0);
      layout_.unit().encoding->roundWeights({rows.front().data(), rows.size() * kStrip}, terms_);
      writeWords(firstRow + layout_.scaleRows() + part * layout_.rowsPerPart());
    }
    return true;
  }

  void subtractBfloats(std::span<StripRow> rows) const {
    const uint16_t* term = terms_.data();
    for (StripRow& row : rows) {
      for (float& weight : row) weight -= std::bit_cast<float>(uint32_t{*term++} << 16);
    }
  }

  void writeWords(int64_t firstRow) {
    for (int64_t pair = 0; pair < layout_.rowsPerPart(); ++pair) {
      std::array<uint32_t, kStrip> words{};
      const uint16_t* low = &terms_[2 * pair * kStrip];
      for (int64_t i = 0; i < kStrip; ++i) words[i] = low[i] | uint32_t{low[kStrip + i]} << 16;
      writeRow(firstRow + pair, words.data());
    }
  }

  /// Gives the scales. Knowing the largest weight, it can let a norm reach twice what a row's may.
  static StripRow scale(std::span<StripRow> rows, const std::array<double, kStrip>& squares,
                        const StripRow& peaks) {
    constexpr int kLowestExponent = -110;
    StripRow scales{};
    StripRow factors{};
    for (int64_t i = 0; i < kStrip; ++i) {
      int exponent = 0;
      std::frexp(1.002 * std::max<double>(std::sqrt(squares[i]) / 2, peaks[i]), &exponent);
      exponent = std::max(exponent, kLowestExponent);
      scales[i] = std::ldexp(1.0F, exponent);
      factors[i] = std::ldexp(1.0F, 15 - exponent);
    }
    for (StripRow& row : rows) {
      for (int64_t i = 0; i < kStrip; ++i) row[i] *= factors[i];
    }
    return scales;
  }

  const EncodedLayout& layout_;
  const Tensor& source_;
  int64_t columns_;
  int64_t depth_;
  int64_t batches_;
  int64_t steps_;
  std::vector<float> halves_;
  /// The columns from `first_` on, as [batch][depth].
  std::vector<StripRow> strip_;
  int64_t first_ = 0;
  std::vector<uint16_t> terms_;
  float largest_ = 0;
  Tensor words_;
};

}  // namespace

std::optional<Tensor> encodeWeights(Plan& plan, const EncodedLayout& layout, const Tensor& weights) {
  Tensor::Dims form = weights.shape();
  form.insert(form.end(), weights.strides().begin(), weights.strides().end());
  form.insert(form.end(), {static_cast<int64_t>(weights.dtype()), static_cast<int64_t>(layout.unit().term),
                           layout.panelRowsPerStep(), layout.depth().total().offset()});
  ir::Value& known = plan.words[{weights.data(), std::move(form)}];
  if (!known) {
    const auto words = WeightEncoder(layout, weights).run();
    if (!words) return std::nullopt;
    known = ir::makeConstant(*words);
  }
  return known->constant;
}

ir::Scalar decodeWeight(Plan& plan, const EncodedLayout& layout, const Weights& panels,
                        const sym::Expr& batch, const sym::Expr& position, const sym::Expr& column) {
  const int64_t stretch = layout.depth().stretch;
  const sym::Expr firstRow = sym::floorDiv(position, stretch) * layout.panelRowsPerStep();
  const auto wordAt = [&](const sym::Expr& row) { return loadFromPanels(plan, panels, batch, row, column); };
  const ir::Scalar shift = cast(DType::I32, ir::indexValue(16 - 16 * sym::mod(position, 2)));
  const sym::Expr row = firstRow + layout.scaleRows() + sym::floorDiv(sym::mod(position, stretch), 2);
  ir::Scalar term;
  for (int64_t part = 0; part < layout.unit().encoding->parts; ++part) {
    const ir::Scalar word =
        ir::apply(ir::Arithmetic::ShiftLeft, {wordAt(row + part * layout.rowsPerPart()), shift});
    const ir::Scalar value = layout.unit().encoding->decode(
        ir::apply(ir::Arithmetic::And, {word, ir::integerConstant(DType::I32, -65536)}));
    term = term ? term + value : value;
  }
  return layout.unit().isScaled() ? term * bitcast(DType::F32, wordAt(firstRow)) : term;
}

}  // namespace kiln::schedule::cpu
