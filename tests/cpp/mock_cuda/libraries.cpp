// Stand-ins for cuBLASLt and cuDNN on the mock driver, which do in float32 what NVIDIA's manuals describe.
// Their work goes on the stream as a kernel's would, with copies of the descriptors.

#if __has_include(<cublasLt.h>) && __has_include(<cudnn.h>)

#include <cublasLt.h>
#include <cudnn.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <numbers>
#include <utility>
#include <vector>

#include "mock.h"

// The names are NVIDIA's.
// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct cudnnContext {
  void* stream = nullptr;
};
struct cudnnTensorStruct {
  std::vector<int> sizes;
  std::vector<int> strides;
};
struct cudnnFilterStruct {
  std::vector<int> sizes;
};
struct cudnnConvolutionStruct {
  std::vector<int> pads;
  std::vector<int> strides;
  std::vector<int> dilations;
  int groups = 1;
};
struct cudnnActivationStruct {
  bool keepsNan = false;
};

namespace {

constexpr size_t kWorkspaceBytes = 1000;
constexpr cublasStatus_t kDone = CUBLAS_STATUS_SUCCESS;
constexpr cudnnStatus_t kFine = CUDNN_STATUS_SUCCESS;

/// Any of cuBLASLt's descriptors.
struct Described {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
  std::map<int, int64_t> attributes;
};

Described& described(void* descriptor) { return *static_cast<Described*>(descriptor); }

template <typename Descriptor>
cublasStatus_t make(Descriptor* descriptor, Described contents = {}) {
  *descriptor = reinterpret_cast<Descriptor>(new Described(std::move(contents)));
  return kDone;
}

cublasStatus_t drop(void* descriptor) { return delete &described(descriptor), kDone; }

cublasStatus_t set(void* descriptor, int attribute, const void* value, size_t size) {
  std::memcpy(&(described(descriptor).attributes[attribute] = 0), value, size);
  return kDone;
}

float& floatAt(const void* data, int64_t index) {
  float* element = static_cast<float*>(const_cast<void*>(data)) + index;
  kiln::test::checkMockMemory(element, sizeof(float));
  return *element;
}

void useWorkspace(void* workspace) {
  kiln::test::checkMockMemory(workspace, kWorkspaceBytes);
  std::memset(workspace, 0xFF, kWorkspaceBytes);
}

float& at(const void* data, Described& matrix, int64_t batch, int64_t row, int64_t column) {
  const int64_t start = batch * matrix.attributes[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET];
  return floatAt(data, start + column * matrix.leading + row);
}

float activate(int64_t epilogue, float x) {
  if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) return std::fmax(x, 0.0F);
  if ((epilogue & CUBLASLT_EPILOGUE_GELU) == 0) return x;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<float>) * (x + 0.044715F * x * x * x)));
}

/// The index on each axis of each element.
std::vector<std::vector<int>> positionsIn(const std::vector<int>& sizes) {
  std::vector<std::vector<int>> positions{{}};
  for (const int size : sizes) {
    for (const std::vector<int>& outer : std::exchange(positions, {})) {
      for (int i = 0; i < size; ++i) positions.emplace_back(outer).push_back(i);
    }
  }
  return positions;
}

/// An axis of size 1 broadcasts.
float& at(const void* data, const cudnnTensorStruct& tensor, const std::vector<int>& position) {
  int64_t index = 0;
  for (size_t axis = 0; axis < position.size(); ++axis)
    index += tensor.sizes.at(axis) > 1 ? int64_t{position[axis]} * tensor.strides[axis] : 0;
  return floatAt(data, index);
}

cudnnStatus_t later(cudnnHandle_t handle, std::function<void()> work) {
  return kiln::test::enqueueOnMock(handle->stream, std::move(work)) == 0 ? kFine
                                                                         : CUDNN_STATUS_EXECUTION_FAILED;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t*) { return kDone; }
const char* cublasLtGetStatusString(cublasStatus_t) { return "refused"; }
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* d, cublasComputeType_t, cudaDataType_t) {
  return make(d);
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* d) { return make(d); }
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* d, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return type == CUDA_R_32F ? make(d, {static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading})
                            : CUBLAS_STATUS_NOT_SUPPORTED;
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t d) { return drop(d); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t d) { return drop(d); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t d) { return drop(d); }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t d, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t size) {
  return set(d, name, value, size);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t d,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t size) {
  return set(d, name, value, size);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t d,
                                                cublasLtMatrixLayoutAttribute_t name, const void* value,
                                                size_t size) {
  return set(d, name, value, size);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  *found = described(a).columns == described(b).rows && described(a).rows == described(d).rows &&
           described(b).columns == described(d).columns;
  results->workspaceSize = kWorkspaceBytes;
  results->algo.data[0] = described(wishes).attributes[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES];
  return kDone;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void*, const void* a,
                              cublasLtMatrixLayout_t aLayout, const void* b, cublasLtMatrixLayout_t bLayout,
                              const void*, const void*, cublasLtMatrixLayout_t, void* d,
                              cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t* algorithm,
                              void* workspace, size_t, cudaStream_t stream) {
  if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0) return CUBLAS_STATUS_INVALID_VALUE;
  const int64_t epilogue = described(operation).attributes[CUBLASLT_MATMUL_DESC_EPILOGUE];
  const auto* bias =
      std::bit_cast<const float*>(described(operation).attributes[CUBLASLT_MATMUL_DESC_BIAS_POINTER]);
  for (const void* address : std::initializer_list<const void*>{a, b, d, bias}) {
    if (reinterpret_cast<uintptr_t>(address) % algorithm->data[0] != 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const auto multiply = [=, left = described(aLayout), right = described(bLayout),
                         result = described(dLayout)]() mutable {
    useWorkspace(workspace);
    const int64_t batches = std::max<int64_t>(result.attributes[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT], 1);
    for (int64_t batch = 0; batch < batches; ++batch) {
      for (int64_t i = 0; i < result.rows * result.columns; ++i) {
        const auto [column, row] = std::div(i, result.rows);
        float sum = (epilogue & CUBLASLT_EPILOGUE_BIAS) != 0 ? floatAt(bias, row) : 0;
        for (int64_t k = 0; k < left.columns; ++k)
          sum += at(a, left, batch, row, k) * at(b, right, batch, k, column);
        at(d, result, batch, row, column) = activate(epilogue, sum);
      }
    }
  };
  return kiln::test::enqueueOnMock(stream, multiply) == 0 ? kDone : CUBLAS_STATUS_EXECUTION_FAILED;
}

const char* cudnnGetErrorString(cudnnStatus_t) { return "refused"; }
cudnnStatus_t cudnnCreate(cudnnHandle_t* d) { return *d = new cudnnContext, kFine; }
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* d) {
  return *d = new cudnnTensorStruct, kFine;
}
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* d) {
  return *d = new cudnnFilterStruct, kFine;
}
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* d) {
  return *d = new cudnnConvolutionStruct, kFine;
}
cudnnStatus_t cudnnCreateActivationDescriptor(cudnnActivationDescriptor_t* d) {
  return *d = new cudnnActivationStruct, kFine;
}
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t d) { return delete d, kFine; }
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t d) { return delete d, kFine; }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t d) { return delete d, kFine; }
cudnnStatus_t cudnnDestroyActivationDescriptor(cudnnActivationDescriptor_t d) { return delete d, kFine; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, kFine;
}
cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t d, int groups) {
  return d->groups = groups, kFine;
}
cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t, cudnnMathType_t) { return kFine; }

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t d, cudnnDataType_t type, int rank,
                                         const int* sizes, const int* strides) {
  *d = {{sizes, sizes + rank}, {strides, strides + rank}};
  return type == CUDNN_DATA_FLOAT && rank >= 4 ? kFine : CUDNN_STATUS_NOT_SUPPORTED;
}
cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t d, cudnnDataType_t, cudnnTensorFormat_t,
                                         int rank, const int* sizes) {
  return d->sizes.assign(sizes, sizes + rank), kFine;
}
cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t d, int axes, const int* pads,
                                              const int* strides, const int* dilations,
                                              cudnnConvolutionMode_t, cudnnDataType_t) {
  return *d = {{pads, pads + axes}, {strides, strides + axes}, {dilations, dilations + axes}}, kFine;
}
cudnnStatus_t cudnnSetActivationDescriptor(cudnnActivationDescriptor_t d, cudnnActivationMode_t,
                                           cudnnNanPropagation_t nan, double) {
  return d->keepsNan = nan == CUDNN_PROPAGATE_NAN, kFine;
}

/// Its first choice is not deterministic, and cudnnConvolutionForward refuses that.
cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                     cudnnFilterDescriptor_t, cudnnConvolutionDescriptor_t,
                                                     cudnnTensorDescriptor_t, int, int* found,
                                                     cudnnConvolutionFwdAlgoPerf_t* ranked) {
  ranked[0] = {.algo = CUDNN_CONVOLUTION_FWD_ALGO_GEMM, .determinism = CUDNN_NON_DETERMINISTIC};
  ranked[1] = {.algo = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, .determinism = CUDNN_DETERMINISTIC};
  return *found = 2, kFine;
}
cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                      cudnnFilterDescriptor_t, cudnnConvolutionDescriptor_t,
                                                      cudnnTensorDescriptor_t, cudnnConvolutionFwdAlgo_t,
                                                      size_t* bytes) {
  return *bytes = kWorkspaceBytes, kFine;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void*, cudnnTensorDescriptor_t data,
                                      const void* x, cudnnFilterDescriptor_t filter, const void* w,
                                      cudnnConvolutionDescriptor_t window,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t,
                                      const void*, cudnnTensorDescriptor_t result, void* y) {
  if (algorithm == CUDNN_CONVOLUTION_FWD_ALGO_GEMM) return CUDNN_STATUS_EXECUTION_FAILED;
  return later(handle, [=, data = *data, filter = *filter, window = *window, result = *result] {
    useWorkspace(workspace);
    const auto taps = positionsIn({filter.sizes.begin() + 1, filter.sizes.end()});
    for (const std::vector<int>& to : positionsIn(result.sizes)) {
      int64_t weight = to[1] * std::ssize(taps);
      float& sum = at(y, result, to) = 0;
      for (const std::vector<int>& tap : taps) {
        std::vector<int> from{to[0], to[1] / (filter.sizes[0] / window.groups) * filter.sizes[1] + tap[0]};
        bool inside = true;
        for (size_t i = 0; i < window.pads.size(); ++i) {
          from.push_back(to.at(i + 2) * window.strides[i] + tap[i + 1] * window.dilations[i] -
                         window.pads[i]);
          inside = inside && from.back() >= 0 && from.back() < data.sizes[i + 2];
        }
        sum += floatAt(w, weight++) * (inside ? at(x, data, from) : 0);
      }
    }
  });
}

cudnnStatus_t cudnnAddTensor(cudnnHandle_t handle, const void*, cudnnTensorDescriptor_t bias, const void* b,
                             const void*, cudnnTensorDescriptor_t result, void* y) {
  return later(handle, [=, bias = *bias, result = *result] {
    for (const std::vector<int>& i : positionsIn(result.sizes)) at(y, result, i) += at(b, bias, i);
  });
}

cudnnStatus_t cudnnActivationForward(cudnnHandle_t handle, cudnnActivationDescriptor_t relu, const void*,
                                     cudnnTensorDescriptor_t data, const void* x, const void*,
                                     cudnnTensorDescriptor_t result, void* y) {
  return later(handle, [=, keepsNan = relu->keepsNan, data = *data, result = *result] {
    for (const std::vector<int>& i : positionsIn(result.sizes))
      at(y, result, i) = keepsNan ? std::max(at(x, data, i), 0.0F) : std::fmax(at(x, data, i), 0.0F);
  });
}

cudnnStatus_t cudnnSoftmaxForward(cudnnHandle_t handle, cudnnSoftmaxAlgorithm_t algorithm,
                                  cudnnSoftmaxMode_t mode, const void*, cudnnTensorDescriptor_t data,
                                  const void* x, const void*, cudnnTensorDescriptor_t result, void* y) {
  return later(handle, [=, data = *data, result = *result] {
    const auto rowOf = [&](const std::vector<int>& i) {
      return mode == CUDNN_SOFTMAX_MODE_INSTANCE ? std::vector{i[0]} : std::vector{i[0], i[2], i[3]};
    };
    std::map<std::vector<int>, double> sums;
    for (const std::vector<int>& i : positionsIn(data.sizes))
      sums[rowOf(i)] += std::exp(double{at(x, data, i)});
    for (const std::vector<int>& i : positionsIn(data.sizes)) {
      const double logarithm = at(x, data, i) - std::log(sums[rowOf(i)]);
      at(y, result, i) = static_cast<float>(algorithm == CUDNN_SOFTMAX_LOG ? logarithm : std::exp(logarithm));
    }
  });
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

#endif
