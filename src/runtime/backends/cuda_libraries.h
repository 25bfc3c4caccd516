#pragma once

#include <memory>

#include "runtime/backends/steps.h"

// The halves of the cublas and cudnn back ends that call NVIDIA's libraries. Each needs its library's header
// to be built, and without that refuses to load.

namespace kiln::runtime::backends {

/// Positions among the options. Only cublas has the second.
constexpr size_t kTf32 = 0;
constexpr size_t kPropagateNan = 1;

/// Carries out the steps of one region. Safe for many threads.
class LibraryCaller {
 public:
  virtual ~LibraryCaller() = default;
  virtual Operand perform(const StepCall& step) = 0;
};

/// A step of cublas has two factors and perhaps a bias. Its parameters are this, and whether the result is
/// float32 whatever the factors are.
enum class Activation : uint8_t { None, Relu, GeluTanh };
std::unique_ptr<LibraryCaller> openCublas(int device, bool tf32);

/// The first parameter of a step of cudnn.
/// A convolution has data, weights and perhaps a bias. Its further parameters are its Activation, the number
/// of groups, and for each spatial axis the padding, the stride and the dilation. Those of the others are the
/// first axis and the end of those that are normalised.
enum class CudnnStep : uint8_t { Convolution, Softmax, LogSoftmax };
std::unique_ptr<LibraryCaller> openCudnn(int device, bool tf32);

/// Shapes that vary without end must not fill the memory with plans.
constexpr size_t kMostPlans = 256;

}  // namespace kiln::runtime::backends
