#include <algorithm>

#include "ir/structure.h"
#include "schedule/cpu/chain.h"
#include "schedule/cpu/cut.h"
#include "schedule/cpu/read_through.h"
#include "schedule/cpu/schedules.h"
#include "schedule/cpu/siblings.h"
#include "schedule/cpu/staging.h"
#include "schedule/cpu/units/unit.h"
#include "schedule/cpu/winograd.h"
#include "schedule/derived.h"
#include "schedule/estimate.h"
#include "support/progress.h"

namespace kiln::schedule::cpu {
namespace {

constexpr size_t kMaxStages = 5;
constexpr size_t kMaxSiblings = 4;
constexpr int64_t kWantedChainTasks = 8;
/// What it costs to write an element out past the level 2 cache and read it back.
constexpr double kRoundTripCycles = 0.6;
/// Fewer rows than this do not pay for fetching the weights, or for packing the keys and values.
constexpr int64_t kMinContractionRows = 24;
constexpr int64_t kWinogradRows = 4;
constexpr int64_t kMaxBandRows = 256;

/// The bytes of a stage's result for one row of its band.
int64_t rowBytes(const Stage& stage) {
  sym::Exprs whole = stage.group.axes;
  std::erase_if(whole, [&](const sym::Expr& axis) {
    return axis == stage.cut.band || std::ranges::count(stage.cut.fixed, axis) > 0;
  });
  return typical(countOf(whole)) * byteSize(stage.group.result->type.dtype);
}

int64_t heightOf(const Stage& stage) { return stage.cut.band ? typical(sym::extentOf(*stage.cut.band)) : 1; }

class ChainFormer {
 public:
  ChainFormer(Plan& plan, const std::vector<Step>& steps) : plan_(plan) {
    for (const Step& step : steps) {
      if (const auto* unfused = std::get_if<Unfused>(&step)) {
        forEachUse(*unfused->node, [&](const ir::Value& value) { touch(value); });
        for (const ir::Value& value : unfused->node->outputs) touch(value);
        steps_.push_back(step);
        continue;
      }
      for (Group& group : stageOperands(plan, std::get<Group>(step))) {
        if (deferToLoad(plan, group)) continue;
        visit(group.body, [&](const ir::Scalar& node) {
          if (node->tensor) touch(node->tensor);
        });
        touch(group.result);
        producers_[group.result] = steps_.size();
        steps_.emplace_back(std::move(group));
      }
    }
  }

  std::vector<std::variant<Chain, Unfused>> run(bool enabled) {
    std::vector<std::variant<Chain, Unfused>> result;
    std::set<size_t> taken;
    for (size_t i = steps_.size(); i-- > 0;) {
      if (taken.contains(i)) continue;
      checkpoint();
      if (const auto* unfused = std::get_if<Unfused>(&steps_[i])) {
        result.emplace_back(*unfused);
        continue;
      }
      Group& group = std::get<Group>(steps_[i]);
      for (const ir::Value& feed : enabled ? feedsOf(group) : ir::Values()) {
        const Group* copy = privateProducer(feed);
        if (auto reader = copy != nullptr ? readThrough(plan_, group, *copy) : std::nullopt) {
          taken.insert(producers_.at(feed));
          group = std::move(*reader);
        }
      }
      Chain chain = enabled ? chainEndingIn(group) : Chain{{{group}}};
      for (const Stage& stage : chain.stages) taken.insert(producers_.at(stage.group.result));
      result.emplace_back(std::move(chain));
    }
    std::ranges::reverse(result);
    if (enabled) markSiblings(result);
    return result;
  }

 private:
  void markSiblings(std::vector<std::variant<Chain, Unfused>>& steps) const {
    const Group* previous = nullptr;
    size_t members = 1;
    for (auto& step : steps) {
      auto* chain = std::get_if<Chain>(&step);
      const Group* group = chain != nullptr && chain->stages.size() == 1 ? &chain->stages[0].group : nullptr;
      const bool joins = group != nullptr && previous != nullptr && members < kMaxSiblings &&
                         areSiblings(plan_, *previous, *group);
      if (joins) chain->joinsPrevious = true;
      members = joins ? members + 1 : 1;
      previous = group;
    }
  }

  void touch(const ir::Value& value) {
    checkpoint();
    users_[plan_.layouts[value].storage].emplace(steps_.size(), value);
  }

  /// The group that makes a tensor, if nothing but it and one reader touches that tensor's memory.
  const Group* privateProducer(const ir::Value& value) const {
    const ir::Value storage = plan_.layouts[value].storage;
    if (!producers_.contains(value) || !plan_.layouts.isTemporary(storage) || users_.at(storage).size() != 2)
      return nullptr;
    return &std::get<Group>(steps_[producers_.at(value)]);
  }

  /// The tensors that a stage could take from the stage before it.
  ir::Values feedsOf(const Group& group) const {
    const Scheme scheme = schemeOf(group, plan_.machine);
    if (scheme.window) return {scheme.window->data.load->tensor};
    if (scheme.contraction) {
      const Contraction& c = *scheme.contraction;
      if (!c.left.guards.empty() || c.depth.size() != 1 || c.left.load->tensor == c.right.load->tensor)
        return {};
      return {c.left.load->tensor};
    }
    ir::Values feeds;
    visit(group.body, [&](const ir::Scalar& node) {
      if (node->tensor) feeds.push_back(node->tensor);
    });
    return feeds;
  }

  bool mixesActivations(const Group& group) const {
    const auto contraction = schemeOf(group, plan_.machine).contraction;
    return contraction && contraction->depth.size() == 1 && !isFixed(plan_, contraction->right.load->tensor);
  }

  std::optional<Stage> stageBefore(const Chain& chain) const {
    const Stage& next = chain.stages.front();
    // Attention's scores are worth keeping at any size. Its queries are not, unless they need only scaling.
    const bool inAttention = mixesActivations(chain.stages.back().group);
    const bool atScores = chain.stages.size() > 1 && mixesActivations(next.group);
    for (const ir::Value& feed : feedsOf(next.group)) {
      const Group* producer = privateProducer(feed);
      auto stage = producer != nullptr ? cutBefore(plan_, *producer, next) : std::nullopt;
      if (!stage) continue;
      // A scaling or a normalisation is nearly all memory traffic, so it is worth taking in sooner.
      const int64_t threshold = plan_.machine.level2Bytes / (producer->anchorOrder ? 1 : 8);
      const bool isLarge = rowBytes(*stage) * heightOf(*stage) * leastCountOf(stage->cut.fixed) > threshold;
      if (inAttention ? !producer->anchorOrder || (!atScores && mixesActivations(*producer))
                      : isLarge && !mixesActivations(*producer))
        return stage;
    }
    return std::nullopt;
  }

  Chain chainEndingIn(const Group& group) {
    const auto last = cutLast(plan_, group);
    if (!last) return {{{group}}};
    Chain chain{{*last}};
    while (chain.stages.size() < kMaxStages) {
      const auto stage = stageBefore(chain);
      if (!stage) break;
      chain.stages.insert(chain.stages.begin(), *stage);
    }
    while (chain.stages.size() > 1 && !chooseBand(chain)) chain.stages.erase(chain.stages.begin());
    if (chain.stages.size() == 1) return chain;

    Decision decision{"chain", {"together", "apart"}};
    for (const Stage& stage : chain.stages) {
      decision.key += " " + sym::toString(sym::extentsOf(stage.group.axes));
      decision.nodes.insert(decision.nodes.end(), stage.group.origins.begin(), stage.group.origins.end());
    }
    return plan_.choices.pick(std::move(decision)) == 0 ? chain : Chain{{*last}};
  }

  /// Whether bands of this height keep everything in cache and waste less than they save.
  bool pays(const Chain& chain, int64_t rows) const {
    const Machine& machine = plan_.machine;
    const bool wholeHeight = rows >= heightOf(chain.stages.back());
    int64_t advance = rows;
    int64_t bytes = 0;
    int64_t weightBytes = 0;
    double cyclesSaved = 0;
    for (size_t i = chain.stages.size(); i-- > 0;) {
      const Stage& stage = chain.stages[i];
      const Group& group = stage.group;
      const auto contraction = schemeOf(group, machine).contraction;
      const Method method = contraction ? methodOf(plan_, *contraction) : Method::Direct;
      if (i + 1 < chain.stages.size()) {
        rows = stage.handover.rowsFor(rows).offset();
        advance *= stage.handover.step;
        // A row operation works in place.
        if (group.anchorOrder || i == 0) bytes += rows * rowBytes(stage);
        const double elementCycles =
            static_cast<double>(typical(sym::floorDiv(flopsOf(group), group.result->type.elementCount()))) /
            (4.0 * machine.lanes(DType::F32));
        const double repeated = wholeHeight ? 0 : static_cast<double>(rows - advance);
        cyclesSaved += static_cast<double>(rowBytes(stage)) *
                       (static_cast<double>(advance) * kRoundTripCycles - repeated * elementCycles);
      }
      if (!contraction) continue;
      const int64_t width =
          rowBytes(stage) / byteSize(group.result->type.dtype) / typical(sym::extentOf(contraction->column));
      const int64_t fewest =
          kMinContractionRows * (method == Method::Direct ? 1 : kWinogradRows * kWinogradRows);
      if (rows * width < fewest && !(wholeHeight && mixesActivations(group))) return false;
      if (method == Method::WinogradInTwoLaunches ||
          (method == Method::WinogradInBlocks && rows % kWinogradRows != 0))
        return false;
      const ir::Value& right = contraction->right.load->tensor;
      if (method == Method::Direct && !mixesActivations(group))
        weightBytes += typical(right->type.elementCount()) * chooseUnit(plan_, *contraction).bytesPerFactor();
    }
    return cyclesSaved > 0 && bytes <= machine.level2Bytes * 5 / 8 &&
           weightBytes <= machine.level2Bytes * 5 / 8;
  }

  /// The tallest band that pays and leaves enough tasks, and if possible divides the height.
  bool chooseBand(Chain& chain) const {
    const Stage& last = chain.stages.back();
    const bool isStatic = !last.cut.band || sym::extentOf(*last.cut.band).isConstant();
    const int64_t height = isStatic ? heightOf(last) : kMaxBandRows;
    const int64_t images = leastCountOf(last.cut.fixed);
    const bool isAttention = mixesActivations(last.group);
    // One task would leave every other thread idle.
    if (isStatic && typical(countOf(last.cut.fixed)) == 1 && height < 2) return false;
    const int64_t bands = isStatic ? divideUp(kWantedChainTasks, images) : 1;
    // With a symbolic height the rows are of unknown length too, so stay on the small side.
    const int64_t tallest = isStatic      ? std::min(divideUp(height, bands), kMaxBandRows)
                            : isAttention ? 4 * kMinContractionRows
                                          : 8;
    for (int64_t rows = tallest; rows > 0; --rows) {
      if (!pays(chain, rows)) continue;
      chain.bandRows = rows;
      for (int64_t even = rows; isStatic && 3 * even >= 2 * rows; --even) {
        if (height % even != 0 || !pays(chain, even)) continue;
        chain.bandRows = even;
        break;
      }
      return true;
    }
    return false;
  }

  Plan& plan_;
  std::vector<Step> steps_;
  std::unordered_map<ir::Value, size_t> producers_;
  /// For each storage, the steps that touch it and the tensors through which they do.
  std::unordered_map<ir::Value, std::set<std::pair<size_t, ir::Value>>> users_;
};

}  // namespace

std::vector<std::variant<Chain, Unfused>> formChains(Plan& plan, const std::vector<Step>& steps,
                                                     bool enabled) {
  return ChainFormer(plan, steps).run(enabled);
}

}  // namespace kiln::schedule::cpu
