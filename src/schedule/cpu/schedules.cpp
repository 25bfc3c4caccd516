#include "schedule/cpu/schedules.h"

namespace kiln::schedule::cpu {

void scheduleGroup(Plan& plan, const Group& group) {
  if (group.result->type.elementCount() == 0) return;
  if (const ir::Scalar reduction = group.anchorOrder ? soleReduction(group.body) : ir::Scalar()) {
    if (const auto contraction = matchContraction(group.axes, reduction)) {
      scheduleContraction(plan, group, *contraction);
      return;
    }
    if (const auto window = matchWindow(group.axes, reduction)) {
      scheduleWindow(plan, group, *window);
      return;
    }
  }
  scheduleLoops(plan, group);
}

}  // namespace kiln::schedule::cpu
