#include "frontend/onnx/gate_activations.h"

#include <algorithm>
#include <cctype>

#include "ops/common/constants.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/elementwise.h"

namespace kiln::frontend::onnx {
namespace {

using ir::Builder;
using ir::Value;
using ops::Activation;

/// Hands out the values of a list attribute in order.
class Parameters {
 public:
  explicit Parameters(std::vector<double> values) : values_(std::move(values)) {}
  double take(double fallback) { return next_ < values_.size() ? values_[next_++] : fallback; }

 private:
  std::vector<double> values_;
  size_t next_ = 0;
};

Value like(const Value& x, double value) { return ops::scalar(x->type.dtype, value); }

Activation plainGate(const ir::Op& op) {
  return [&op](Builder& builder, const Value& x) { return builder.add(op, {x}); };
}

Activation activationNamed(const std::string& name, Parameters& alphas, Parameters& betas) {
  if (name == "sigmoid") return plainGate(ops::kSigmoid);
  if (name == "tanh") return plainGate(ops::kTanh);
  if (name == "relu") return plainGate(ops::kRelu);
  if (name == "softsign") return plainGate(ops::kSoftsign);
  if (name == "softplus") return plainGate(ops::kSoftplus);
  if (name == "elu") {
    return [alpha = alphas.take(1)](Builder& builder, const Value& x) { return ops::elu(builder, x, alpha); };
  }
  if (name == "leakyrelu") {
    return [alpha = alphas.take(0.01F)](Builder& builder, const Value& x) {
      return builder.add(ops::kPRelu, {x, like(x, alpha)});
    };
  }
  if (name == "thresholdedrelu") {
    return [alpha = alphas.take(1)](Builder& builder, const Value& x) {
      return ops::select(builder, ops::greaterEqual(builder, x, like(x, alpha)), x, like(x, 0));
    };
  }
  if (name == "hardsigmoid") {
    return [alpha = alphas.take(0.2F), beta = betas.take(0.5)](Builder& builder, const Value& x) {
      return ops::hardSigmoid(builder, x, alpha, beta);
    };
  }
  if (name == "affine") {
    return [alpha = alphas.take(1), beta = betas.take(0)](Builder& builder, const Value& x) {
      return ops::add(builder, ops::mul(builder, x, like(x, alpha)), like(x, beta));
    };
  }
  if (name == "scaledtanh") {
    return [alpha = alphas.take(1), beta = betas.take(1)](Builder& builder, const Value& x) {
      return ops::mul(builder, builder.add(ops::kTanh, {ops::mul(builder, x, like(x, beta))}),
                      like(x, alpha));
    };
  }
  throw ModelError("has the unknown activation {}", quote(name));
}

}  // namespace

std::vector<Activation> gateActivations(const Context& context, const std::vector<std::string_view>& defaults,
                                        int64_t directions) {
  const size_t count = defaults.size() * directions;
  const bool isGiven = context.hasAttribute("activations");
  const std::vector<std::string_view>& names = isGiven ? context.attribute("activations").texts : defaults;
  if (isGiven && names.size() < count) throw ModelError("needs {} activations, not {}", count, names.size());
  Parameters alphas(context.reals("activation_alpha"));
  Parameters betas(context.reals("activation_beta"));
  std::vector<Activation> activations;
  for (size_t i = 0; i < count; ++i) {
    std::string name(names[i % names.size()]);
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    activations.push_back(activationNamed(name, alphas, betas));
  }
  return activations;
}

}  // namespace kiln::frontend::onnx
