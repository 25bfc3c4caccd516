#include "driver/pass_table.h"

#include <algorithm>

#include "driver/fuse_ops.h"
#include "passes/arithmetic/arithmetic_passes.h"
#include "passes/cleanup/cleanup_passes.h"
#include "passes/functions/function_passes.h"
#include "passes/gradients/gradient_passes.h"
#include "passes/integer/quantization.h"
#include "passes/regions/region_passes.h"
#include "support/spelling.h"

namespace kiln::driver {
namespace {

using ir::Module;
using passes::NamedPass;

/// For a pass without options.
auto plain(Module (*pass)(const Module&)) {
  return [pass](const Module& module, const passes::Options&) { return pass(module); };
}

std::vector<NamedPass> listPasses() {
  using namespace passes;
  return {
      {"annotate_target",
       "Puts each node that a back end claims into a region",
       [](const Module& module, const passes::Options& options) {
         return annotateTarget(module, options.get<std::string>("backend"),
                               claimByName(options.get<Names>("claims")));
       },
       {{"backend", std::string("blas")}, {"claims", Names{"matmul:float32"}}}},

      {"backward_fold_scale_axis", "Moves a channel scale after a product into its weights",
       plain(backwardFoldScaleAxis)},

      {"combine_parallel_batch_matmul",
       "Makes one product of the batched products of one input",
       [](const Module& module, const passes::Options& options) {
         return combineParallelBatchMatmuls(module, options.get<int64_t>("min_num_branches"));
       },
       {{"min_num_branches", kDefaultLeastBranches}}},

      {"combine_parallel_conv2d",
       "Makes one convolution of the like convolutions of one input",
       [](const Module& module, const passes::Options& options) {
         return combineParallelConvolutions(module, options.get<int64_t>("min_num_branches"));
       },
       {{"min_num_branches", kDefaultLeastBranches}}},

      {"combine_parallel_dense",
       "Makes one product of the dense layers of one input",
       [](const Module& module, const passes::Options& options) {
         return combineParallelDense(module, options.get<int64_t>("min_num_branches"),
                                     options.get<bool>("to_batch"));
       },
       {{"min_num_branches", kDefaultLeastBranches}, {"to_batch", true}}},

      {"dead_code_elimination", "Removes what no output needs", plain(eliminateDeadCode)},

      {"drop_gradient_marks", "Replaces each with_gradient by its value", plain(dropGradientMarks)},

      {"dynamic_to_static", "Makes sizes constant that are read from known tensors", plain(dynamicToStatic)},

      {"eta_expand", "Wraps each global function that is used as a value in a closure", plain(etaExpand)},

      {"infer_type", "Checks every type and derives it again", plain(inferTypes)},

      {"inline", "Replaces calls by the bodies of functions that are not recursive", plain(inlineCalls)},

      {"lambda_lift", "Turns closures into global functions", plain(liftLambdas)},

      {"manifest_lifetimes", "Adds a kill after the last use of each value", plain(manifestLifetimes)},

      {"partial_evaluate", "Runs the branches, calls and short loops that constants steer",
       plain(partiallyEvaluate)},

      {"remove_unused_functions", "Removes the functions that main cannot reach",
       plain(removeUnusedFunctions)},

      {"defuse_ops", "Replaces each fused region by its nodes", plain(defuseOps)},

      {"div_to_mul", "Turns a float division by a constant into a multiplication", plain(divToMul)},

      {"eliminate_common_subexpr", "Merges equal constants and equal nodes",
       plain(eliminateCommonSubexpressions)},

      {"fast_math", "Uses cheaper forms of exp, tanh and erf", plain(fastMath)},

      {"flatten_atrous_conv", "Turns space-to-batch, convolution, batch-to-space into a dilated convolution",
       plain(flattenAtrousConvolutions)},

      {"fake_quantization_to_integer", "Multiplies quantised tensors as 8-bit integers",
       plain(fakeQuantizationToInteger)},

      {"first_order_gradient", "Adds the gradients of the float inputs to the outputs",
       plain(firstOrderGradient)},

      {"fold_constant", "Evaluates the nodes whose inputs are constant", plain(foldConstants)},

      {"fold_explicit_padding", "Moves a pad into the convolution or pooling after it",
       plain(foldExplicitPadding)},

      {"fold_scale_axis", "Moves channel scales after and before a product into its weights",
       plain(foldScaleAxis)},

      {"forward_fold_scale_axis", "Moves a channel scale before a product into its weights",
       plain(forwardFoldScaleAxis)},

      {"fuse_ops",
       "Shows the compiler's groups of fused nodes as regions",
       [](const Module& module, const passes::Options& options) {
         return fuseOps(module, options.get<int64_t>("max_depth"));
       },
       {{"max_depth", kDefaultFusedDepth}}},

      {"merge_compiler_regions", "Merges neighbouring regions of one back end", plain(mergeCompilerRegions)},

      {"partition_graph", "Turns each region of a back end into a global function", plain(partitionGraph)},

      {"lazy_gradient_init", "Keeps zeros and ones symbolic", plain(lazyGradientInit)},

      {"simplify_expr", "Drops what changes nothing, and merges chains of views and casts",
       plain(simplifyExpressions)},

      {"simplify_inference", "Writes normalisations as plain arithmetic", plain(simplifyInference)},

      {"to_mixed_precision",
       "Gives products 16-bit operands and results",
       [](const Module& module, const passes::Options& options) {
         return toMixedPrecision(module, options.get<DType>("dtype"));
       },
       {{"dtype", DType::F16}}},
  };
}

}  // namespace

std::span<const NamedPass> allPasses() {
  static const std::vector<NamedPass> kPasses = [] {
    std::vector<NamedPass> passes = listPasses();
    std::ranges::sort(passes, {}, &NamedPass::name);
    return passes;
  }();
  return kPasses;
}

const NamedPass& passNamed(std::string_view name, std::vector<std::string_view> otherNames) {
  for (const NamedPass& pass : allPasses()) {
    if (pass.name == name) return pass;
    otherNames.push_back(pass.name);
  }
  throw InputError("no pass is called {}{}\n  hint: `kiln opt --list` lists the passes", quote(name),
                   suggestion(name, otherNames));
}

}  // namespace kiln::driver
