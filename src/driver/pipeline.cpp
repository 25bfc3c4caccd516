#include "driver/pipeline.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>

#include "driver/pass_table.h"
#include "eval/widening.h"
#include "ir/verifier.h"
#include "ops/layers/attention.h"
#include "ops/opaque.h"
#include "passes/arithmetic/arithmetic_passes.h"
#include "passes/arithmetic/narrow_factors.h"
#include "passes/attention/attention_passes.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/functions/function_passes.h"
#include "passes/options.h"
#include "passes/weights/dead_weights.h"
#include "passes/weights/pack_weights.h"
#include "schedule/cpu/attention/attention.h"
#include "schedule/gpu/attention/attention.h"
#include "support/progress.h"

namespace kiln::driver {
namespace {

/// The level of a stage that lowering depends on, and that cannot be switched off.
constexpr int kAlways = -1;
/// The level of a stage that runs only if it is asked for by name. Moving a scale across a sum is such a one,
/// since it can make a sum overflow that did not.
constexpr int kOnRequest = INT_MAX;
constexpr std::string_view kFusion = "fuse_ops";

enum class Devices : uint8_t { All, Cpus, Gpus };

struct Stage {
  std::string_view name;
  int fromOptLevel;
  /// Without one, it is the pass of that name, with its defaults.
  ir::Module (*pass)(const ir::Module&) = nullptr;
  Devices devices = Devices::All;
};

/// A GPU has cores to spare at batch 1, and does better with one wide product than with three in turn.
ir::Module widenDenseLayers(const ir::Module& module) {
  return passes::combineParallelDense(module, /*leastBranches=*/2, /*toBatch=*/false);
}

ir::Module expandAttentionForGpus(const ir::Module& module) {
  return passes::expandCompositesIf(module, [](const ir::Node& node) {
    return node.is(ops::kAttention) && !schedule::gpu::hasAttentionSchedule(node);
  });
}

/// What a GPU has no schedule for is expanded by now, and a CPU has one for the rest.
ir::Module expandUnscheduled(const ir::Module& module) {
  return passes::expandCompositesIf(module, [](const ir::Node& node) {
    return !node.is(ops::kAttention) || !schedule::cpu::hasAttentionSchedule(node);
  });
}

constexpr std::array kPipeline{
    Stage{"drop_gradient_marks", kAlways},
    // Before calls are inlined, since the evaluator rounds what passes through them.
    Stage{"widen_intermediates", kAlways, eval::widenIntermediates, Devices::Cpus},
    Stage{"widen_statistics", kAlways, eval::widenStatistics, Devices::Gpus},
    Stage{"resolve_functions", kAlways, passes::resolveFunctions},
    // Before all that folds constants, which would widen the scales and small matrices.
    Stage{"pack_weights", 1, passes::packBlockedWeights},
    Stage{"fake_quantization_to_integer", 3},
    Stage{"pack_weights", 1, passes::packWeights},
    Stage{"simplify_inference", 2},
    Stage{"narrow_factors", 1, passes::narrowFactors},
    Stage{"fold_constant", 1},
    Stage{"simplify_expr", 2},
    Stage{"eliminate_common_subexpr", 2},
    Stage{"flush_dead_weights", 2, passes::flushDeadWeights, Devices::Cpus},
    Stage{"find_attention", 2, passes::findAttention},
    // Tensor cores need the formula's 16-bit factors as they were before it widened them.
    Stage{"expand_attention", kAlways, expandAttentionForGpus, Devices::Gpus},
    Stage{"narrow_factors", 1, passes::narrowFactors, Devices::Gpus},
    Stage{"fold_explicit_padding", 2},
    Stage{"fold_scale_axis", kOnRequest},
    Stage{"combine_parallel_dense", 3, widenDenseLayers, Devices::Gpus},
    Stage{"combine_parallel_conv2d", 4},
    Stage{"combine_parallel_dense", 4},
    Stage{"combine_parallel_batch_matmul", 4},
    Stage{"fast_math", 4},
    Stage{"expand_composites", kAlways, expandUnscheduled},
    Stage{"fold_constant", 1},
    Stage{"simplify_expr", 2},
    Stage{"sink_matmul_scales", kOnRequest, passes::sinkMatmulScales},
    Stage{"eliminate_common_subexpr", 2},
};

const Stage* findStage(std::string_view name) {
  const auto* found = std::ranges::find(kPipeline, name, &Stage::name);
  return found == kPipeline.end() ? nullptr : found;
}

bool hasPlace(std::string_view name) { return name == kFusion || findStage(name) != nullptr; }

const passes::NamedPass& passAmongStages(std::string_view name) {
  std::vector<std::string_view> stages;
  for (const Stage& stage : kPipeline) stages.push_back(stage.name);
  return passNamed(name, stages);
}

Step stepOf(const Stage& stage) {
  if (stage.pass != nullptr) return {std::string(stage.name), stage.pass};
  const passes::NamedPass& pass = passAmongStages(stage.name);
  return {std::string(stage.name),
          [&pass](const ir::Module& module) { return pass.function(module, pass.defaults); }};
}

/// Only an external back end can run an opaque node.
void refuseOpaqueNodes(const ir::Module& module) {
  ops::UnsupportedOperators unsupported;
  const auto add = [&](const ir::Node& node) { unsupported.add(node); };
  ir::forEachNode(module.main, add);
  for (const auto& [name, function] : module.functions) {
    if (!function.attributes.contains("backend")) ir::forEachNode(function.body, add);
  }
  unsupported.refuse("ONNX Runtime may run what is missing: use --offload onnxruntime, or partition");
}

void checkCanBeDisabled(const std::string& name) {
  const Stage* stage = findStage(name);
  if (stage != nullptr && stage->fromOptLevel == kAlways) {
    throw InputError("the pass {} cannot be switched off, because code generation depends on it", name);
  }
  if (!hasPlace(name)) passAmongStages(name);
}

bool isDisabled(const PassPlan& plan, std::string_view name) {
  return std::ranges::count(plan.disabled, name) > 0;
}

bool isOn(const PassPlan& plan, std::string_view name, bool byDefault) {
  const auto enables = [&](const Step& step) { return !step.run && step.name == name; };
  return !isDisabled(plan, name) && (byDefault || std::ranges::any_of(plan.enabled, enables));
}

std::vector<Step> chooseSteps(int optLevel, const PassPlan& plan, bool forGpu) {
  for (const std::string& name : plan.disabled) checkCanBeDisabled(name);
  std::vector<Step> steps;
  for (const Step& step : plan.enabled) {
    if (!step.run && hasPlace(step.name)) continue;
    Step first = step.run ? step : stepNamed(step.name);
    if (!isDisabled(plan, first.name)) steps.push_back(std::move(first));
  }
  for (const Stage& stage : kPipeline) {
    if (stage.devices == (forGpu ? Devices::Cpus : Devices::Gpus)) continue;
    if (isOn(plan, stage.name, optLevel >= stage.fromOptLevel)) steps.push_back(stepOf(stage));
  }
  return steps;
}

}  // namespace

Step stepNamed(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(':'));
  const passes::NamedPass& pass = passNamed(name);
  return {std::string(name), [&pass, options = parseOptions(pass, text)](const ir::Module& module) {
            return pass.run(module, options);
          }};
}

void check(const PassPlan& plan) { chooseSteps(0, plan, /*forGpu=*/false); }

ir::Module optimise(const ir::Module& module, int optLevel, const PassPlan& plan, bool forGpu) {
  beginStage("optimising");
  ir::Module optimised = runSteps(module, chooseSteps(optLevel, plan, forGpu), plan.instrument);
  verify(optimised);
  refuseOpaqueNodes(optimised);
  return optimised;
}

bool fuses(int optLevel, const PassPlan& plan) { return isOn(plan, kFusion, optLevel > 0); }

ir::Module runSteps(ir::Module module, const std::vector<Step>& steps, const Instrument& instrument) {
  for (const Step& step : steps) {
    advanceStage(&step - steps.data(), steps.size());
    const auto start = std::chrono::steady_clock::now();
    module = step.run(module);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (instrument) instrument(step.name, time.count(), module);
  }
  return module;
}

}  // namespace kiln::driver
