#include <algorithm>

#include "ir/structure.h"
#include "schedule/bundles.h"
#include "schedule/cpu/chain.h"
#include "schedule/cpu/chain_bands.h"
#include "schedule/cpu/cut.h"
#include "schedule/cpu/read_through.h"
#include "schedule/cpu/schedules.h"
#include "schedule/cpu/siblings.h"
#include "schedule/cpu/staging.h"
#include "schedule/derived.h"
#include "schedule/estimate.h"
#include "support/progress.h"

namespace kiln::schedule::cpu {
namespace {

constexpr size_t kMaxStages = 5;

bool isEndOf(std::span<const Stage> stages, const Chain& chain) {
  const auto resultOf = [](const Stage& stage) { return stage.group.result; };
  return std::ranges::equal(stages.last(chain.stages.size()), chain.stages, {}, resultOf, resultOf);
}

/// Joins neighbouring classes that go about the work alike. The one in their middle stands for them.
Work mergeClasses(const Plan& plan, const Work& fine) {
  std::vector<std::string> approaches;
  for (const auto& [sizeClass, chains] : fine) {
    const Assuming assuming(sizeClass.sizes);
    std::string& approach = approaches.emplace_back();
    for (const Chain& chain : chains) {
      for (const Stage& stage : chain.stages) approach += approachTo(plan, stage.group) + ",";
      approach += ";";
    }
  }
  Work merged;
  for (size_t first = 0, last = 0; first < fine.size(); first = ++last) {
    while (last + 1 < fine.size() && approaches[last + 1] == approaches[first]) ++last;
    SizeClass& joined = merged.emplace_back(fine[(first + last) / 2]).sizes;
    joined.most = fine[first].sizes.most;
    joined.least = fine[last].sizes.least;
  }
  return merged;
}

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

  std::vector<std::variant<Work, Unfused>> run(bool enabled) {
    std::vector<std::variant<Work, Unfused>> result;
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
      Work work = workEndingIn(group, enabled ? kMaxStages : 1);
      for (const Chain& chain : work.front().chains) {
        for (const Stage& stage : chain.stages) taken.insert(producers_.at(stage.group.result));
      }
      result.emplace_back(std::move(work));
    }
    std::ranges::reverse(result);
    if (enabled) joinSiblings(plan_, result);
    return result;
  }

 private:
  /// The groups of the longest chain that any class ends in this group, as each class would chain them.
  Work workEndingIn(const Group& group, size_t mostStages) {
    Work fine;
    std::vector<Stage> longest;
    for (const SizeClass& sizeClass : finestClassesOf(group, plan_.machine)) {
      const Assuming assuming(sizeClass.sizes);
      Chain chain = chainEndingIn(group, mostStages);
      if (chain.stages.size() > longest.size()) longest = chain.stages;
      fine.push_back({sizeClass, {std::move(chain)}});
    }
    for (auto& [sizeClass, chains] : fine) {
      const Assuming assuming(sizeClass.sizes);
      if (!isEndOf(longest, chains.front())) chains = {Chain{{{group}}}};
      for (size_t left = longest.size() - chains.front().stages.size(); left > 0;) {
        Chain chain = chainEndingIn(longest[left - 1].group, left);
        if (!isEndOf(std::span(longest).first(left), chain)) chain = {{longest[left - 1]}};
        left -= chain.stages.size();
        chains.insert(chains.begin(), std::move(chain));
      }
    }
    return fine.size() == 1 ? fine : mergeClasses(plan_, fine);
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
    const Group& producer = std::get<Group>(steps_[producers_.at(value)]);
    return isPackedProduct(producer) ? nullptr : &producer;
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

  std::optional<Stage> stageBefore(const Chain& chain) const {
    const Stage& next = chain.stages.front();
    // Attention's scores are worth keeping at any size. Its queries are not, unless they need only scaling.
    const bool inAttention = mixesActivations(plan_, chain.stages.back().group);
    const bool atScores = chain.stages.size() > 1 && mixesActivations(plan_, next.group);
    for (const ir::Value& feed : feedsOf(next.group)) {
      const Group* producer = privateProducer(feed);
      auto stage = producer != nullptr ? cutBefore(plan_, *producer, next) : std::nullopt;
      if (!stage) continue;
      // A scaling or a normalisation is nearly all memory traffic, so it is worth taking in sooner.
      const int64_t threshold = plan_.machine.level2Bytes / (producer->anchorOrder ? 1 : 8);
      const bool isLarge =
          typical(stage->rowBytes() * stage->height()) * leastCountOf(stage->cut.fixed) > threshold;
      if (inAttention ? !producer->anchorOrder || (!atScores && mixesActivations(plan_, *producer))
                      : isLarge && !mixesActivations(plan_, *producer))
        return stage;
    }
    return std::nullopt;
  }

  Chain chainEndingIn(const Group& group, size_t mostStages) {
    const auto last = mostStages > 1 ? cutLast(plan_, group) : std::nullopt;
    if (!last) return {{{group}}};
    Chain chain{{*last}};
    while (chain.stages.size() < mostStages) {
      const auto stage = stageBefore(chain);
      if (!stage) break;
      chain.stages.insert(chain.stages.begin(), *stage);
    }
    while (chain.stages.size() > 1 && !chooseBand(plan_, chain)) chain.stages.erase(chain.stages.begin());
    if (chain.stages.size() == 1) return chain;

    Decision decision{"chain", {"together", "apart"}};
    for (const Stage& stage : chain.stages) {
      decision.key += " " + sym::toString(sym::extentsOf(stage.group.axes));
      decision.nodes.insert(decision.nodes.end(), stage.group.origins.begin(), stage.group.origins.end());
    }
    return plan_.choices.pick(std::move(decision)) == 0 ? chain : Chain{{*last}};
  }

  Plan& plan_;
  std::vector<Step> steps_;
  std::unordered_map<ir::Value, size_t> producers_;
  /// For each storage, the steps that touch it and the tensors through which they do.
  std::unordered_map<ir::Value, std::set<std::pair<size_t, ir::Value>>> users_;
};

}  // namespace

std::vector<std::variant<Work, Unfused>> formChains(Plan& plan, const std::vector<Step>& steps,
                                                    bool enabled) {
  return ChainFormer(plan, steps).run(enabled);
}

}  // namespace kiln::schedule::cpu
