#include "schedule/bundles.h"

#include <algorithm>
#include <unordered_set>

#include "schedule/anchor.h"

namespace kiln::schedule {
namespace {

constexpr size_t kMostInBundle = 4;
/// How far ahead a product may be fetched from.
constexpr size_t kMostStepsPassed = 32;

template <typename Visitor>
void forEachLoad(const ir::Scalar& body, const Visitor& visitor) {
  visit(body, [&](const ir::Scalar& node) {
    if (node->tensor) visitor(node);
  });
}

bool takeSameRows(const PackedProduct& a, const PackedProduct& b) {
  const bool blocksAgree = a.layout.block == b.layout.block || !a.layout.hasSteps() || !b.layout.hasSteps();
  return a.group.anchor->inputs[0] == b.group.anchor->inputs[0] && a.rounds == b.rounds &&
         a.layout.group == b.layout.group && blocksAgree;
}

/// Whether `later` reads the result of `earlier`, and only where that has the same row and column.
bool readsInPlace(const Group& later, const Group& earlier) {
  const auto loads = loadsOf(later.body, earlier.result);
  if (loads.empty() || sym::extentsOf(later.axes) != sym::extentsOf(earlier.axes)) return false;
  sym::Substitution axes;
  sym::Substitution zeros;
  for (size_t i = 0; i < later.axes.size(); ++i) {
    if (sym::extentOf(later.axes[i]) == 1) zeros[later.axes[i]] = 0;
    axes[earlier.axes[i]] = sym::substitute(later.axes[i], zeros);
  }
  const sym::Exprs place = sym::substitute(earlier.position, axes);
  return std::ranges::all_of(
      loads, [&](const ir::Scalar& x) { return sym::substitute(x->indices, zeros) == place; });
}

class Bundler {
 public:
  Bundler(const Plan& plan, const std::vector<Step>& steps) : plan_(plan), steps_(steps) {
    for (size_t i = 0; i < steps.size(); ++i) {
      const auto touch = [&](const ir::Value& value) { users_[storageOf(value)].insert(i); };
      if (const auto* group = std::get_if<Group>(&steps[i])) {
        forEachLoad(group->body, [&](const ir::Scalar& x) { touch(x->tensor); });
        touch(group->result);
      } else {
        const auto& unfused = std::get<Unfused>(steps[i]);
        forEachUse(*unfused.node, touch);
        std::ranges::for_each(unfused.inputs, touch);
        std::ranges::for_each(unfused.node->outputs, touch);
      }
    }
  }

  std::unordered_map<ir::Value, Bundle> run(bool fuse) {
    std::unordered_map<ir::Value, Bundle> bundles;
    for (size_t i = 0; i < steps_.size(); ++i) {
      const auto* group = std::get_if<Group>(&steps_[i]);
      if (group == nullptr || !isPackedProduct(*group) || taken_.contains(i)) continue;
      Bundle& bundle = bundles[group->result] = {{*group, plan_.machine}};
      if (fuse) addLater(bundle, i);
    }
    return bundles;
  }

 private:
  ir::Value storageOf(const ir::Value& value) const { return plan_.layouts[value].storage; }

  void addLater(Bundle& bundle, size_t first) {
    // The storage that the steps which a later product would overtake write, and that they use in any way.
    std::unordered_set<ir::Value> written;
    std::unordered_set<ir::Value> used;
    for (size_t i = first + 1; i < std::min(steps_.size(), first + kMostStepsPassed); ++i) {
      const auto* group = std::get_if<Group>(&steps_[i]);
      if (group == nullptr || bundle.size() == kMostInBundle) return;
      if (isPackedProduct(*group) && !taken_.contains(i) && !used.contains(storageOf(group->result)) &&
          join(bundle, {*group, plan_.machine}, written)) {
        taken_.insert(i);
        continue;
      }
      written.insert(storageOf(group->result));
      used.insert(storageOf(group->result));
      forEachLoad(group->body, [&](const ir::Scalar& x) { used.insert(storageOf(x->tensor)); });
    }
  }

  bool join(Bundle& bundle, PackedProduct product, const std::unordered_set<ir::Value>& written) const {
    const ir::Value previous = bundle.back().group.result;
    product.readsPrevious = readsInPlace(product.group, bundle.back().group);
    const auto readsResultOf = [&](const Group& reader, const Group& writer) {
      bool reads = false;
      forEachLoad(reader.body, [&](const ir::Scalar& x) {
        reads |= storageOf(x->tensor) == storageOf(writer.result) &&
                 !(product.readsPrevious && x->tensor == previous && writer.result == previous);
      });
      return reads;
    };
    bool isFree = std::ranges::all_of(bundle, [&](const PackedProduct& member) {
      return takeSameRows(member, product) && !readsResultOf(product.group, member.group) &&
             !readsResultOf(member.group, product.group);
    });
    forEachLoad(product.group.body,
                [&](const ir::Scalar& x) { isFree &= !written.contains(storageOf(x->tensor)); });
    if (!isFree) return false;
    bundle.back().isKept = product.readsPrevious && plan_.layouts.hasOwnStorage(previous) &&
                           users_.at(storageOf(previous)).size() == 2;
    bundle.push_back(std::move(product));
    return true;
  }

  const Plan& plan_;
  const std::vector<Step>& steps_;
  std::unordered_map<ir::Value, std::set<size_t>> users_;
  std::set<size_t> taken_;
};

}  // namespace

bool isPackedProduct(const Group& group) {
  return group.anchor != nullptr && group.anchor->is(ops::kPackedMatMul);
}

PackedProduct::PackedProduct(const Group& whole, const Machine& machine)
    : group(whole),
      reduction(soleReduction(whole.body)),
      layout(ops::PackedLayout::of(whole.anchor->attributes)) {
  ensure(static_cast<bool>(reduction), "a packed product has lost its sum");
  const bool isAllowed =
      whole.anchor->attributes.get<int64_t>("rounds") != 0 || machine.precision == Precision::Medium;
  rounds = isAllowed && layout.zeros != ops::PackedLayout::Zeros::Floats;
}

std::unordered_map<ir::Value, Bundle> findBundles(const Plan& plan, const std::vector<Step>& steps,
                                                  bool fuse) {
  const auto isPacked = [](const Step& step) {
    return std::holds_alternative<Group>(step) && isPackedProduct(std::get<Group>(step));
  };
  if (std::ranges::none_of(steps, isPacked)) return {};
  return Bundler(plan, steps).run(fuse);
}

}  // namespace kiln::schedule
