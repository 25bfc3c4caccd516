#include "runtime/backends/cuda_libraries.h"
#include "support/error.h"

#if __has_include(<cudnn.h>) && __has_include(<cuda_runtime_api.h>)

#include <cudnn.h>

#include <array>
#include <mutex>
#include <numeric>

#include "runtime/backends/library.h"

namespace kiln::runtime::backends {
namespace {

constexpr size_t kMostWorkspaceBytes = size_t{1} << 30;
/// They are floats for 16-bit tensors too.
constexpr float kOne = 1;
constexpr float kZero = 0;

#define KILN_FIND(name) decltype(::name)* const name = library.find<decltype(::name)*>(#name)
struct Api {
  SharedLibrary library =
      openLibrary("cuDNN", "KILN_CUDNN_LIBRARY", inCudaToolkit(fmt::format("libcudnn.so.{}", CUDNN_MAJOR)));
  KILN_FIND(cudnnActivationForward);
  KILN_FIND(cudnnAddTensor);
  KILN_FIND(cudnnConvolutionForward);
  KILN_FIND(cudnnCreate);
  KILN_FIND(cudnnCreateActivationDescriptor);
  KILN_FIND(cudnnCreateConvolutionDescriptor);
  KILN_FIND(cudnnCreateFilterDescriptor);
  KILN_FIND(cudnnCreateTensorDescriptor);
  KILN_FIND(cudnnDestroyActivationDescriptor);
  KILN_FIND(cudnnDestroyConvolutionDescriptor);
  KILN_FIND(cudnnDestroyFilterDescriptor);
  KILN_FIND(cudnnDestroyTensorDescriptor);
  KILN_FIND(cudnnGetConvolutionForwardAlgorithm_v7);
  KILN_FIND(cudnnGetConvolutionForwardWorkspaceSize);
  KILN_FIND(cudnnGetErrorString);
  KILN_FIND(cudnnSetActivationDescriptor);
  KILN_FIND(cudnnSetConvolutionGroupCount);
  KILN_FIND(cudnnSetConvolutionMathType);
  KILN_FIND(cudnnSetConvolutionNdDescriptor);
  KILN_FIND(cudnnSetFilterNdDescriptor);
  KILN_FIND(cudnnSetStream);
  KILN_FIND(cudnnSetTensorNdDescriptor);
  KILN_FIND(cudnnSoftmaxForward);
};
#undef KILN_FIND

const Api& api() {
  static const Api kApi;
  return kApi;
}

void check(cudnnStatus_t status, std::string_view doing) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw DeviceError("cuDNN failed to {}: {}", doing, api().cudnnGetErrorString(status));
}

/// A device's handle, which lasts as long as the process and serves one thread at a time.
struct Session {
  std::mutex mutex;
  cudnnHandle_t handle = nullptr;
};

Session& sessionOf(int device) {
  static std::mutex mutex;
  static std::map<int, Session> sessions;
  const std::lock_guard lock(mutex);
  Session& session = sessions[device];
  if (session.handle == nullptr) {
    cudnnHandle_t handle = nullptr;
    check(api().cudnnCreate(&handle), "start");
    session.handle = handle;
  }
  return session;
}

template <typename Descriptor>
std::shared_ptr<Descriptor> create(cudnnStatus_t (*make)(Descriptor**),
                                   cudnnStatus_t (*destroy)(Descriptor*)) {
  Descriptor* descriptor = nullptr;
  check(make(&descriptor), "make a descriptor");
  return {descriptor, destroy};
}

cudnnDataType_t typeOf(const Operand& operand) {
  return operand.dtype.bits == 16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
}

int64_t countOf(const Integers& shape, size_t first, size_t end) {
  if (first > end || end > shape.size()) throw ArtifactError("its payload is damaged");
  return std::accumulate(shape.data() + first, shape.data() + end, int64_t{1}, std::multiplies());
}

/// The library wants at least two spatial axes.
std::vector<int> sizesOf(const Integers& shape) {
  std::vector<int> sizes;
  for (const int64_t size : shape) sizes.push_back(narrow(size));
  if (sizes.size() == 3) sizes.insert(sizes.begin() + 2, 1);
  return sizes;
}

using TensorDescriptor = std::shared_ptr<cudnnTensorStruct>;

TensorDescriptor describe(cudnnDataType_t dtype, const Integers& shape) {
  narrow(countOf(shape, 0, shape.size()));
  const std::vector<int> sizes = sizesOf(shape);
  std::vector<int> strides(sizes.size());
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), strides.rbegin(), 1, std::multiplies());
  TensorDescriptor tensor = create(api().cudnnCreateTensorDescriptor, api().cudnnDestroyTensorDescriptor);
  check(api().cudnnSetTensorNdDescriptor(tensor.get(), dtype, narrow(std::ssize(sizes)), sizes.data(),
                                         strides.data()),
        "describe a tensor");
  return tensor;
}

struct Window {
  explicit Window(const StepCall& step) : groups(narrow(step.parameters.at(2))) {
    const Integers& data = step.operands.at(0).shape;
    const Integers& filter = step.operands.at(1).shape;
    resultShape = {data.at(0), filter.at(0)};
    if (data.size() == 3) pads = {0}, strides = {1}, dilations = {1};
    for (size_t axis = 2, next = 3; axis < data.size(); ++axis, next += 3) {
      const int64_t pad = pads.emplace_back(narrow(step.parameters.at(next)));
      const int64_t stride = strides.emplace_back(narrow(step.parameters.at(next + 1)));
      const int64_t dilation = dilations.emplace_back(narrow(step.parameters.at(next + 2)));
      resultShape.push_back((data[axis] + 2 * pad - (filter.at(axis) - 1) * dilation - 1) / stride + 1);
    }
  }

  int groups;
  std::vector<int> pads;
  std::vector<int> strides;
  std::vector<int> dilations;
  Integers resultShape;
};

/// The others work on transformed data, which costs accuracy and spreads a NaN.
bool sumsDirectly(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_GEMM;
}

/// A convolution of one shape. Its bias and ReLU are calls of their own, since only that ReLU promises to
/// keep a NaN.
class Plan {
 public:
  Plan(cudnnHandle_t handle, const StepCall& step, const Window& window, bool tf32)
      : handle_(handle),
        dtype_(typeOf(step.operands[0])),
        data_(describe(dtype_, step.operands[0].shape)),
        result_(describe(dtype_, window.resultShape)),
        bias_(describe(dtype_, {1, window.resultShape[1], 1, 1})),
        flatResult_(describe(dtype_, {window.resultShape[0], window.resultShape[1], 1,
                                      countOf(window.resultShape, 2, window.resultShape.size())})) {
    const std::vector<int> sizes = sizesOf(step.operands[1].shape);
    check(api().cudnnSetFilterNdDescriptor(filter_.get(), dtype_, CUDNN_TENSOR_NCHW,
                                           narrow(std::ssize(sizes)), sizes.data()),
          "describe weights");
    check(api().cudnnSetConvolutionNdDescriptor(
              convolution_.get(), narrow(std::ssize(window.pads)), window.pads.data(), window.strides.data(),
              window.dilations.data(), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
          "describe a convolution");
    check(api().cudnnSetConvolutionGroupCount(convolution_.get(), window.groups), "take the groups");
    check(api().cudnnSetActivationDescriptor(relu_.get(), CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0),
          "describe a ReLU");
    // The default allows TF32, and no narrower type.
    const cudnnMathType_t forFloats = tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
    check(api().cudnnSetConvolutionMathType(convolution_.get(),
                                            dtype_ == CUDNN_DATA_HALF ? CUDNN_TENSOR_OP_MATH : forFloats),
          "take the kind of arithmetic");
    choose();
  }

  void run(const StepCall& step, void* result) const {
    check(api().cudnnConvolutionForward(handle_, &kOne, data_.get(), step.operands[0].data, filter_.get(),
                                        step.operands[1].data, convolution_.get(), algorithm_,
                                        step.scratch(workspaceBytes_), workspaceBytes_, &kZero, result_.get(),
                                        result),
          "convolve");
    if (step.operands.size() > 2) {
      check(api().cudnnAddTensor(handle_, &kOne, bias_.get(), step.operands[2].data, &kOne, flatResult_.get(),
                                 result),
            "add a bias");
    }
    if (static_cast<Activation>(step.parameters[1]) == Activation::Relu) {
      check(api().cudnnActivationForward(handle_, relu_.get(), &kOne, flatResult_.get(), result, &kZero,
                                         flatResult_.get(), result),
            "apply a ReLU");
    }
  }

 private:
  /// By the library's heuristic and not by timing, so that every load chooses alike.
  void choose() {
    std::array<cudnnConvolutionFwdAlgoPerf_t, size_t{2} * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranked{};
    int found = 0;
    check(
        api().cudnnGetConvolutionForwardAlgorithm_v7(handle_, data_.get(), filter_.get(), convolution_.get(),
                                                     result_.get(), ranked.size(), &found, ranked.data()),
        "rank its algorithms");
    for (const auto& candidate : std::span(ranked.data(), found)) {
      if (candidate.status == CUDNN_STATUS_SUCCESS && candidate.determinism == CUDNN_DETERMINISTIC &&
          sumsDirectly(candidate.algo) && adopt(candidate.algo) == CUDNN_STATUS_SUCCESS &&
          workspaceBytes_ <= kMostWorkspaceBytes)
        return;
    }
    check(adopt(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM), "find a deterministic algorithm");
  }

  cudnnStatus_t adopt(cudnnConvolutionFwdAlgo_t algorithm) {
    algorithm_ = algorithm;
    return api().cudnnGetConvolutionForwardWorkspaceSize(
        handle_, data_.get(), filter_.get(), convolution_.get(), result_.get(), algorithm, &workspaceBytes_);
  }

  cudnnHandle_t handle_;
  cudnnDataType_t dtype_;
  TensorDescriptor data_;
  TensorDescriptor result_;
  TensorDescriptor bias_;
  TensorDescriptor flatResult_;
  std::shared_ptr<cudnnFilterStruct> filter_ =
      create(api().cudnnCreateFilterDescriptor, api().cudnnDestroyFilterDescriptor);
  std::shared_ptr<cudnnConvolutionStruct> convolution_ =
      create(api().cudnnCreateConvolutionDescriptor, api().cudnnDestroyConvolutionDescriptor);
  std::shared_ptr<cudnnActivationStruct> relu_ =
      create(api().cudnnCreateActivationDescriptor, api().cudnnDestroyActivationDescriptor);
  cudnnConvolutionFwdAlgo_t algorithm_{};
  size_t workspaceBytes_ = 0;
};

class Cudnn final : public LibraryCaller {
 public:
  Cudnn(int device, bool tf32) : session_(sessionOf(device)), tf32_(tf32) {}

  Operand perform(const StepCall& step) override {
    const std::lock_guard lock(session_.mutex);
    check(api().cudnnSetStream(session_.handle, static_cast<cudaStream_t>(step.call.stream)),
          "take the stream");
    const auto kind = static_cast<CudnnStep>(step.parameters.at(0));
    if (kind == CudnnStep::Convolution) return convolve(step);
    return normalise(step, kind == CudnnStep::Softmax ? CUDNN_SOFTMAX_ACCURATE : CUDNN_SOFTMAX_LOG);
  }

 private:
  Operand convolve(const StepCall& step) {
    const Window window(step);
    Operand result = step.makeResult(window.resultShape);
    if (result.count() == 0) return result;
    const std::pair key(&step.parameters, step.operands[0].shape);
    if (plans_.size() == kMostPlans && !plans_.contains(key)) plans_.clear();
    plans_.try_emplace(key, session_.handle, step, window, tf32_).first->second.run(step, result.data);
    return result;
  }

  Operand normalise(const StepCall& step, cudnnSoftmaxAlgorithm_t algorithm) const {
    const Operand& data = step.operands.at(0);
    Operand result = step.makeResult(data.shape);
    if (result.count() == 0) return result;
    const auto first = static_cast<size_t>(step.parameters.at(1));
    const auto end = static_cast<size_t>(step.parameters.at(2));
    const int64_t inner = countOf(data.shape, end, data.shape.size());
    const TensorDescriptor tensor =
        describe(typeOf(data), {countOf(data.shape, 0, first), countOf(data.shape, first, end), inner, 1});
    check(api().cudnnSoftmaxForward(session_.handle, algorithm,
                                    inner == 1 ? CUDNN_SOFTMAX_MODE_INSTANCE : CUDNN_SOFTMAX_MODE_CHANNEL,
                                    &kOne, tensor.get(), data.data, &kZero, tensor.get(), result.data),
          "compute a softmax");
    return result;
  }

  Session& session_;
  const bool tf32_;
  /// By the step, which its parameters stand for, and the shape of its data.
  std::map<std::pair<const Integers*, Integers>, Plan> plans_;
};

}  // namespace

std::unique_ptr<LibraryCaller> openCudnn(int device, bool tf32) {
  return std::make_unique<Cudnn>(device, tf32);
}

}  // namespace kiln::runtime::backends

#else

namespace kiln::runtime::backends {

std::unique_ptr<LibraryCaller> openCudnn(int /*device*/, bool /*tf32*/) {
  throw DeviceError(
      "this TensorKiln was built without cudnn.h\n  hint: build it where the CUDA toolkit and cuDNN are "
      "installed");
}

}  // namespace kiln::runtime::backends

#endif
