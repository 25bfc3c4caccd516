// What the blas, cublas and cudnn back ends claim, and the steps that they make of it.

#include "driver/backends/built_in.h"

#include <algorithm>
#include <array>
#include <span>

#include "driver/backends/epilogue.h"
#include "driver/backends/step_writer.h"
#include "runtime/backends/built_in.h"
#include "runtime/backends/cuda_libraries.h"

namespace kiln::driver::backends {
namespace {

using namespace runtime::backends;

/// The importers widen the factors of 16-bit dense layers, which would keep them off the tensor cores.
constexpr std::array<const char*, 3> kCublasPasses{"narrow_factors", "fold_constant", nullptr};
/// Batch normalisation goes into the weights and the bias.
constexpr std::array<const char*, 5> kCudnnPasses{"simplify_inference", "fold_constant",
                                                  "fold_explicit_padding", "fold_scale_axis", nullptr};

int64_t activationOf(const Fusion& fusion) {
  if (fusion.activation == nullptr) return static_cast<int64_t>(Activation::None);
  return static_cast<int64_t>(is(*fusion.activation, "relu") ? Activation::Relu : Activation::GeluTanh);
}

std::vector<const kiln_value*> operandsOf(const Fusion& fusion) {
  std::vector operands(fusion.anchor->inputs, fusion.anchor->inputs + fusion.anchor->input_count);
  if (fusion.bias != nullptr) operands.push_back(fusion.bias);
  return operands;
}

bool isDtype(DLDataType dtype, DLDataTypeCode code, int bits) {
  return dtype.code == code && dtype.bits == bits;
}

bool isSingleOrHalf(DLDataType dtype) { return isDtype(dtype, kDLFloat, 32) || isDtype(dtype, kDLFloat, 16); }

FusionRules blasRules(const char* const* /*options*/) {
  return {[](const kiln_node& node) {
            return is(node, "matmul") && (isDtype(node.outputs[0]->dtype, kDLFloat, 32) ||
                                          isDtype(node.outputs[0]->dtype, kDLFloat, 64));
          },
          [](const kiln_node&) { return std::optional<int>(); },
          [](const kiln_node&, const kiln_node&) { return false; }};
}

kiln_status compileForBlas(kiln_region* region, kiln_failure* /*failure*/) {
  StepWriter writer(*region);
  for (const Fusion& fusion : fusionsOf(*region, blasRules(region->options)))
    writer.add(operandsOf(fusion), {}, fusion.result);
  writer.finish();
  return KILN_OK;
}

/// A product of no terms is never given to the library, so it can have no epilogue.
bool takesEpilogue(const kiln_node& product) {
  const kiln_value& right = *product.inputs[1];
  return right.ndim > 1 && right.shape[right.ndim - 2] > 0;
}

/// cuBLAS does not promise that its ReLU keeps a NaN, and its GELU is the form with tanh.
FusionRules cublasRules(const char* const* options) {
  return {[](const kiln_node& node) {
            return (is(node, "matmul") || is(node, "widening_matmul")) &&
                   (isSingleOrHalf(node.outputs[0]->dtype) || isDtype(node.outputs[0]->dtype, kDLBfloat, 16));
          },
          [](const kiln_node& product) {
            return takesEpilogue(product) ? std::optional(product.outputs[0]->ndim - 1) : std::nullopt;
          },
          [takesRelu = !isTrue(options[kPropagateNan])](const kiln_node& product, const kiln_node& node) {
            return takesEpilogue(product) && (is(node, "gelu_tanh") || (takesRelu && is(node, "relu")));
          }};
}

kiln_status compileForCublas(kiln_region* region, kiln_failure* /*failure*/) {
  StepWriter writer(*region);
  for (const Fusion& fusion : fusionsOf(*region, cublasRules(region->options)))
    writer.add(operandsOf(fusion), {activationOf(fusion), is(*fusion.anchor, "widening_matmul") ? 1 : 0},
               fusion.result);
  writer.finish();
  return KILN_OK;
}

/// `otherwise` if it is missing or empty, and nothing if it is known only at run time.
std::optional<Integers> integersOf(const kiln_node& node, std::string_view name, Integers otherwise) {
  for (const kiln_attribute& attribute : std::span(node.attributes, node.attribute_count)) {
    if (attribute.name != name || attribute.integer_count == 0) continue;
    if (attribute.integers == nullptr) return std::nullopt;
    return Integers(attribute.integers, attribute.integers + attribute.integer_count);
  }
  return otherwise;
}

/// The parameters from the number of groups on, if cuDNN can do the node.
std::optional<Integers> windowOf(const kiln_node& node) {
  if (!is(node, "conv") || !isSingleOrHalf(node.outputs[0]->dtype)) return std::nullopt;
  const std::span filter(node.inputs[1]->shape, node.inputs[1]->ndim);
  if (filter.size() < 3 || filter.size() > 5 || std::ranges::min(filter) <= 0) return std::nullopt;
  const size_t axes = filter.size() - 2;
  const auto pads = integersOf(node, "pads_before", Integers(axes, 0));
  const auto strides = integersOf(node, "strides", Integers(axes, 1));
  const auto dilations = integersOf(node, "dilations", Integers(axes, 1));
  std::optional<Integers> window = integersOf(node, "groups", {1});
  if (!pads || !strides || !dilations || !window) return std::nullopt;
  if (pads != integersOf(node, "pads_after", Integers(axes, 0)) || std::ranges::min(*pads) < 0)
    return std::nullopt;
  for (size_t axis = 0; axis < axes; ++axis)
    window->insert(window->end(), {(*pads)[axis], (*strides)[axis], (*dilations)[axis]});
  return window;
}

/// All the parameters, if the node normalises neighbouring axes.
std::optional<Integers> softmaxOf(const kiln_node& node) {
  if ((!is(node, "softmax") && !is(node, "log_softmax")) || !isSingleOrHalf(node.outputs[0]->dtype))
    return std::nullopt;
  Integers axes = integersOf(node, "axes", {}).value_or(Integers());
  for (int64_t& axis : axes) axis += axis < 0 ? node.outputs[0]->ndim : 0;
  std::ranges::sort(axes);
  if (axes.empty() || axes.back() - axes.front() + 1 != std::ssize(axes)) return std::nullopt;
  const CudnnStep step = is(node, "softmax") ? CudnnStep::Softmax : CudnnStep::LogSoftmax;
  return Integers{static_cast<int64_t>(step), axes.front(), axes.back() + 1};
}

FusionRules cudnnRules(const char* const* /*options*/) {
  return {
      [](const kiln_node& node) { return windowOf(node) || softmaxOf(node); },
      [](const kiln_node& anchor) {
        return is(anchor, "conv") && anchor.input_count == 2 ? std::optional(1) : std::nullopt;
      },
      [](const kiln_node& anchor, const kiln_node& node) { return is(anchor, "conv") && is(node, "relu"); }};
}

kiln_status compileForCudnn(kiln_region* region, kiln_failure* /*failure*/) {
  StepWriter writer(*region);
  for (const Fusion& fusion : fusionsOf(*region, cudnnRules(region->options))) {
    Integers parameters{static_cast<int64_t>(CudnnStep::Convolution), activationOf(fusion)};
    if (const auto window = windowOf(*fusion.anchor))
      parameters.insert(parameters.end(), window->begin(), window->end());
    writer.add(operandsOf(fusion), softmaxOf(*fusion.anchor).value_or(parameters), fusion.result);
  }
  writer.finish();
  return KILN_OK;
}

template <auto Rules>
int claims(const kiln_node* node, const char* const* options) {
  return fusionEndingIn(*node, Rules(options)).has_value();
}

kiln_backend completed(kiln_backend backend, const char* const* passes, decltype(kiln_backend::claims) claims,
                       decltype(kiln_backend::compile) compile) {
  backend.passes = passes;
  backend.claims = claims;
  backend.compile = compile;
  return backend;
}

}  // namespace

const kiln_backend& withCompilingHalf(const kiln_backend& backend) {
  static const std::map<const kiln_backend*, kiln_backend> kWhole{
      {&kBlas, completed(kBlas, nullptr, claims<blasRules>, compileForBlas)},
      {&kCublas, completed(kCublas, kCublasPasses.data(), claims<cublasRules>, compileForCublas)},
      {&kCudnn, completed(kCudnn, kCudnnPasses.data(), claims<cudnnRules>, compileForCudnn)}};
  const auto found = kWhole.find(&backend);
  return found != kWhole.end() ? found->second : backend;
}

}  // namespace kiln::driver::backends
