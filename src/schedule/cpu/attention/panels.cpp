#include "schedule/cpu/attention/panels.h"

#include <array>
#include <cfloat>
#include <numbers>
#include <ranges>

#include "schedule/cpu/attention/block_product.h"
#include "schedule/cpu/attention/skipping.h"
#include "schedule/cpu/packing.h"
#include "schedule/estimate.h"

namespace kiln::schedule::cpu {
namespace {

using loop::Arithmetic;
using loop::Value;

/// Weights are kept times 2 to this power, so that those which are denormal in the plain formula are not.
constexpr int kWeightShift = 24;

/// exp(x) * 2^kWeightShift for x <= 0, as closely as the unit will keep it. It is 0 where the unit would take
/// it for a tiny number.
Value weightOf(loop::Builder& b, Value x, const ProductUnit& unit) {
  const auto real = [&](double number) { return b.constant({DType::F32, x.type.lanes}, number); };
  // Minimax fits of 2^f for |f| <= 1/2, by precision. They are off by 7e-8, 3e-6 and 7e-5.
  const std::array<std::vector<double>, 3> fits{{
      {1.00000007, 0.693146967, 0.240221197, 0.0555071328, 0.00967554166, 0.00132764721},
      {0.999999261, 0.693121814, 0.240247448, 0.0559178632, 0.00957010206},
      {0.999928072, 0.693260987, 0.242611143, 0.0551716704},
  }};
  const Precision precision = unit.encoding ? unit.encoding->precision : Precision::Highest;
  // Adding this rounds to an integer, and leaves the biased exponent in the low bits.
  const Value rounder = real(0x1.8p23 + 127 + kWeightShift);
  const Value shifted = b.mulAdd(x, real(std::numbers::log2e), rounder);
  const Value f = b.mulAdd(x, real(std::numbers::log2e), b.sub(rounder, shifted));
  Value power;
  for (const double term : std::views::reverse(fits[static_cast<size_t>(precision)]))
    power = power ? b.mulAdd(power, f, real(term)) : real(term);
  const Value exponent =
      b.apply(Arithmetic::ShiftLeft, {b.bitcast(DType::I32, shifted), b.integer({DType::I32}, 23)});
  const double least = ((unit.encoding ? -61 : -125) - kWeightShift) * std::numbers::ln2;
  return b.select(b.less(x, real(least)), real(0), b.mul(power, b.bitcast(DType::F32, exponent)));
}

class PanelWriter {
 public:
  PanelWriter(KernelWriter& writer, const AttentionPlan& plan, const Head& head, const AxisRange& band)
      : w_(writer),
        p_(plan),
        head_(head),
        band_(band),
        lanes_(plan.shape.lanes),
        highest_(w_.reserveScratch(DType::F32, p_.bandRows)),
        totals_(w_.reserveScratch(DType::F32, p_.bandRows)),
        sums_(w_.reserveScratch(DType::F32, p_.bandRows * roundUp(p_.valueFeatures, lanes_))),
        scores_(reserveBlock()),
        decays_(w_.reserveScratch(DType::F32, p_.shape.width())) {}

  void write(const ir::Scalar& reach, Value lost) {
    prepareQueries();
    if (reach) {
      BlockSkipper skipper(w_, p_, head_, reach);
      w_.repeatUntilBreak("attempt", 2, [&](const sym::Expr&) {
        addBlocks(&skipper);
        w_.breakIf(skipper.finish(leastHighest()));
      });
    } else {
      addBlocks(nullptr);
    }
    storeResults(lost);
  }

 private:
  struct Panel {
    AxisRange rows;
    /// Of its first row, in the band.
    sym::Expr start;
    TileShape shape;
  };

  Value real(double number) { return w_.constant({DType::F32, lanes_}, number); }
  AxisRange keyFeatures() const { return {head_.keyFeature, 0, p_.keyFeatures}; }
  AxisRange valueFeatures() const { return {head_.valueFeature, 0, p_.valueFeatures}; }
  sym::Expr bandVectors() const { return sym::ceilDiv(band_.count, lanes_); }
  /// [key][row of a panel], with room for what tiles and squares write past the end.
  Value reserveBlock() {
    return w_.reserveScratch(DType::F32,
                             (p_.blockKeys + std::max<int64_t>(p_.shape.rows, lanes_)) * p_.shape.width());
  }
  /// `sums_` is [vector of rows][feature][lane].
  sym::Expr sumAt(const sym::Expr& row, const sym::Expr& feature) const {
    return row * roundUp(p_.valueFeatures, lanes_) + feature * lanes_;
  }

  void forEachPanel(const std::function<void(const Panel&)>& body) {
    const int64_t width = p_.shape.width();
    w_.repeat("panel", sym::ceilDiv(band_.count, width), [&](const sym::Expr& panel) {
      const sym::Expr start = panel * width;
      const sym::Expr count = sym::mod(p_.rows, width) == 0
                                  ? width
                                  : w_.let("rows", sym::min(width, band_.count - start), width + 1);
      withPanelShape(w_, sym::floorDiv(band_.first, width) + panel, p_.rows, p_.shape,
                     [&](const sym::Expr&, TileShape shape) {
                       body({{head_.row, band_.first + start, count}, start, shape});
                     });
    });
  }

  void prepareQueries() {
    const BlockProduct scoring(w_, p_, {head_.key, 0, p_.blockKeys}, keyFeatures());
    const int64_t floatDepth = roundUp(p_.keyFeatures, lanes_);
    queryDepth_ = p_.unit.encoding ? scoring.panelDepth() : floatDepth;
    queries_ = w_.reserveScratch(p_.unit.word, p_.bandRows * queryDepth_);
    const Value floats =
        p_.unit.encoding ? w_.reserveScratch(DType::F32, p_.shape.width() * floatDepth) : Value();
    forEachPanel([&](const Panel& panel) {
      const Value to = w_.offset(queries_, panel.start * queryDepth_);
      copyTransposed(w_, head_.scope(), head_.ofQueries, keyFeatures(), panel.rows, panel.shape.vectors,
                     floats ? floats : to, panel.shape.width());
      if (floats) scoring.encodePanel(floats, panel.shape, to);
    });
  }

  void addBlocks(BlockSkipper* skipper) {
    w_.repeat("vector", p_.bandRows / lanes_, [&](const sym::Expr& v) {
      // It is finite, so that a score of minus infinity less it is not NaN.
      w_.store(highest_, v * lanes_, real(-FLT_MAX));
      w_.store(totals_, v * lanes_, real(0));
      w_.repeat("feature", roundUp(p_.valueFeatures, lanes_),
                [&](const sym::Expr& feature) { w_.store(sums_, sumAt(v * lanes_, feature), real(0)); });
    });
    const sym::Expr& all = head_.keyCount();
    w_.repeat("block", sym::ceilDiv(all, p_.blockKeys), [&](const sym::Expr& block) {
      const sym::Expr first = block * p_.blockKeys;
      const sym::Expr count = sym::mod(all, p_.blockKeys) == 0
                                  ? p_.blockKeys
                                  : w_.let("keys", sym::min(p_.blockKeys, all - first), p_.blockKeys + 1);
      const AxisRange keys{head_.key, first, count};
      if (skipper != nullptr) {
        skipper->unlessHidden(band_, keys, [&] { addBlock(keys, skipper); });
      } else {
        addBlock(keys, nullptr);
      }
    });
  }

  void addBlock(const AxisRange& keys, BlockSkipper* skipper) {
    BlockProduct scoring(w_, p_, keys, keyFeatures());
    BlockProduct mixing(w_, p_, valueFeatures(), keys);
    scoring.stage(head_, head_.ofKeys);
    mixing.stage(head_, head_.ofValues);
    const Value weights =
        p_.unit.encoding ? w_.reserveScratch(p_.unit.word, mixing.panelDepth() * p_.shape.width()) : scores_;
    const auto next = [&](const ir::Scalar& element, const sym::Expr& feature) {
      return head_.keyCount() == keys.count
                 ? Prefetch()
                 : sourceFrom(w_, head_, element, feature, keys.first + p_.blockKeys);
    };
    const Prefetch nextKeys = next(head_.ofKeys, head_.keyFeature);
    const Prefetch nextValues = next(head_.ofValues, head_.valueFeature);
    forEachPanel([&](const Panel& panel) {
      const sym::Expr number = sym::floorDiv(panel.start, p_.shape.width());
      const auto addPanel = [&] {
        scoring.multiply(w_.offset(queries_, panel.start * queryDepth_), number, panel.shape, nextKeys,
                         [&](const sym::Expr& key, int64_t v, Value product) {
                           w_.store(scores_, key * panel.shape.width() + v * lanes_, product);
                         });
        weigh(panel, keys, finishScores(panel, keys));
        if (p_.unit.encoding) mixing.encodePanel(scores_, panel.shape, weights);
        mixing.multiply(weights, number, panel.shape, nextValues,
                        [&](const sym::Expr& feature, int64_t v, Value sums) {
                          const sym::Expr at = sumAt(panel.start + v * lanes_, feature);
                          const Value decay = w_.load(decays_, v * lanes_, lanes_);
                          w_.store(sums_, at, w_.mulAdd(w_.load(sums_, at, lanes_), decay, sums));
                        });
      };
      skipper != nullptr ? skipper->unlessHidden(panel.rows, keys, addPanel) : addPanel();
    });
  }

  /// Gives a mask or a bias for a key and a vector of rows, or nothing if there is none.
  std::function<Value(const sym::Expr&, int64_t)> readerOf(const ir::Scalar& element, const Panel& panel,
                                                           const AxisRange& keys) {
    if (!head_.differsByRow(element)) {
      return [=, this](const sym::Expr& key, int64_t) {
        return element ? head_.scope().at(keys.axis, keys.first + key).emit(element) : Value();
      };
    }
    const Value block = reserveBlock();
    copyTransposed(w_, head_.scope(), element, keys, panel.rows, panel.shape.vectors, block,
                   panel.shape.width());
    return [=, this](const sym::Expr& key, int64_t v) {
      return w_.load(block, key * panel.shape.width() + v * lanes_, lanes_);
    };
  }

  /// How far the query of each row of a vector is after that of the panel's first row.
  Value laneQueries(const Panel& panel, int64_t v) {
    const auto integer = [&](const sym::Expr& number) { return w_.cast(DType::I32, w_.index(number)); };
    const Value row = w_.apply(Arithmetic::Min, {w_.add(w_.iota({DType::I32, lanes_}), integer(v * lanes_)),
                                                 integer(panel.rows.count - 1)});
    return w_.apply(Arithmetic::Div,
                    {w_.add(row, integer(sym::mod(panel.rows.first, p_.group))), integer(p_.group)});
  }

  /// Turns the products into scores, and gives each row's highest so far.
  std::vector<Value> finishScores(const Panel& panel, const AxisRange& keys) {
    const auto maskAt = readerOf(head_.ofMask, panel, keys);
    const auto biasAt = readerOf(head_.ofBias, panel, keys);
    const WindowOverlap overlap(p_, head_, panel.rows, keys);
    std::vector<Value> highest;
    for (int64_t v = 0; v < panel.shape.vectors; ++v)
      highest.push_back(w_.variable(w_.load(highest_, panel.start + v * lanes_, lanes_)));
    const auto finish = [&](bool meetsEdge) {
      std::vector<Value> queries;
      for (int64_t v = 0; meetsEdge && v < panel.shape.vectors; ++v) queries.push_back(laneQueries(panel, v));
      w_.repeat("key", keys.count, [&](const sym::Expr& key) {
        w_.interleave(panel.shape.vectors, [&](int64_t v) {
          const sym::Expr at = key * panel.shape.width() + v * lanes_;
          const Value isInWindow =
              meetsEdge
                  ? head_.isInWindow(overlap.lead, w_.sub(w_.cast(DType::I32, w_.index(key)), queries[v]))
                  : Value();
          const Value mask = maskAt(key, v);
          const Value bias = biasAt(key, v);
          const Value product = w_.load(scores_, at, lanes_);
          const Value score = head_.score(product, isInWindow, mask, bias);
          if (score.id != product.id) w_.store(scores_, at, score);
          w_.write(highest[v], higher(w_, score, w_.read(highest[v])));
        });
      });
    };
    w_.branch(w_.allNonNegative(overlap.hasAll), [&] { finish(false); }, [&] { finish(true); });
    for (Value& variable : highest) variable = w_.read(variable);
    return highest;
  }

  /// Turns the scores into weights, and leaves what the earlier ones must be multiplied by in `decays_`.
  void weigh(const Panel& panel, const AxisRange& keys, const std::vector<Value>& highest) {
    std::vector<Value> totals;
    for (int64_t v = 0; v < panel.shape.vectors; ++v) totals.push_back(w_.variable(real(0)));
    w_.repeat("key", keys.count, [&](const sym::Expr& key) {
      w_.interleave(panel.shape.vectors, [&](int64_t v) {
        const sym::Expr at = key * panel.shape.width() + v * lanes_;
        const Value weight = weightOf(w_, w_.sub(w_.load(scores_, at, lanes_), highest[v]), p_.unit);
        w_.store(scores_, at, weight);
        w_.write(totals[v], w_.add(w_.read(totals[v]), weight));
      });
    });
    w_.interleave(panel.shape.vectors, [&](int64_t v) {
      const sym::Expr at = panel.start + v * lanes_;
      const Value decay = w_.apply(Arithmetic::Exp, {w_.sub(w_.load(highest_, at, lanes_), highest[v])});
      w_.store(decays_, v * lanes_, decay);
      w_.store(highest_, at, highest[v]);
      w_.store(totals_, at, w_.mulAdd(w_.load(totals_, at, lanes_), decay, w_.read(totals[v])));
    });
  }

  Value leastHighest() {
    const Value least = w_.variable(real(INFINITY));
    w_.repeat("vector", bandVectors(), [&](const sym::Expr& v) {
      w_.write(least, w_.apply(Arithmetic::Min, {w_.read(least), w_.load(highest_, v * lanes_, lanes_)}));
    });
    return w_.reduceLanes(Arithmetic::Min, w_.read(least));
  }

  /// Lanes past the last row have repeated it all along.
  void storeResults(Value lost) {
    w_.repeat("vector", bandVectors(), [&](const sym::Expr& v) {
      const Value total = w_.load(totals_, v * lanes_, lanes_);
      Value factor = w_.apply(Arithmetic::Div, {real(1), total});
      if (p_.op.guard != ops::Attention::Guard::None)
        factor = w_.select(w_.apply(Arithmetic::Equal, {total, real(0)}), real(0), factor);
      sym::Exprs rows;
      for (int i = 0; i < lanes_; ++i) rows.push_back(w_.let("row", band_.at(v * lanes_ + i), p_.rows));
      const Value check = w_.variable(real(0));
      forEachVector(w_, {p_.valueFeatures, lanes_}, 1, [&](const sym::Expr& first, Value isFeature) {
        std::vector<Value> results;
        for (int i = 0; i < lanes_; ++i) {
          results.push_back(w_.mul(w_.load(sums_, sumAt(v * lanes_, first + i), lanes_), factor));
          w_.write(check, w_.mulAdd(results.back(), real(0), w_.read(check)));
        }
        results = transposeVectors(w_, std::move(results));
        const Emitter features = head_.scope().along({head_.valueFeature}, first, lanes_, isFeature);
        for (int i = 0; i < lanes_; ++i) head_.storeResult(features.at(head_.row, rows[i]), results[i]);
      });
      w_.store(lost, v * lanes_, w_.read(check));
      const Value isRow = w_.firstLanes(lanes_, band_.count - v * lanes_);
      head_.storeLogSum(head_.scope().along({head_.row}, band_.first + v * lanes_, lanes_, isRow),
                        w_.load(highest_, v * lanes_, lanes_),
                        w_.mul(total, real(std::ldexp(1, -kWeightShift))));
    });
  }

  KernelWriter& w_;
  const AttentionPlan& p_;
  const Head& head_;
  const AxisRange& band_;
  int lanes_;

  /// For each row of the band: its highest score, total weight and weighted values so far.
  Value highest_;
  Value totals_;
  Value sums_;
  /// For the panel under way.
  Value scores_;
  Value decays_;
  /// The band's panels, each [queryDepth_][row].
  Value queries_;
  int64_t queryDepth_ = 0;
};

}  // namespace

void attendInPanels(KernelWriter& writer, const AttentionPlan& plan, const Head& head, const AxisRange& band,
                    const ir::Scalar& reach, loop::Value lost) {
  PanelWriter(writer, plan, head, band).write(reach, lost);
}

}  // namespace kiln::schedule::cpu
