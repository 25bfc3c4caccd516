#include "runtime/backends/cuda_libraries.h"
#include "support/error.h"

#if __has_include(<cublasLt.h>)

#include <cublasLt.h>

#include <algorithm>
#include <mutex>

#include "runtime/backends/library.h"
#include "runtime/backends/product.h"
#include "runtime/cuda/driver.h"

namespace kiln::runtime::backends {
namespace {

/// What NVIDIA recommends from Hopper on.
constexpr uint64_t kMostWorkspaceBytes = uint64_t{32} << 20;
constexpr uint64_t kBestAlignment = 256;
/// Some kernels put the batch on a grid axis that ends at 65535.
constexpr int64_t kLongestBatch = 32768;

/// What is used of the library is alike in CUDA 12 and 13. None works with the driver of an earlier CUDA.
std::vector<std::string> filesForDriver() {
  std::vector<std::string> files;
  for (int major = std::min(cudaDriverVersion() / 100, std::max(CUBLAS_VER_MAJOR, 13)); major >= 12; --major)
    std::ranges::copy(inCudaToolkit(fmt::format("libcublasLt.so.{}", major)), std::back_inserter(files));
  return files;
}

#define KILN_FIND(name) decltype(::name)* const name = library.find<decltype(::name)*>(#name)
struct Api {
  SharedLibrary library = openLibrary("cuBLASLt", "KILN_CUBLAS_LIBRARY", filesForDriver());
  KILN_FIND(cublasLtCreate);
  KILN_FIND(cublasLtGetStatusString);
  KILN_FIND(cublasLtMatmul);
  KILN_FIND(cublasLtMatmulAlgoGetHeuristic);
  KILN_FIND(cublasLtMatmulDescCreate);
  KILN_FIND(cublasLtMatmulDescDestroy);
  KILN_FIND(cublasLtMatmulDescSetAttribute);
  KILN_FIND(cublasLtMatmulPreferenceCreate);
  KILN_FIND(cublasLtMatmulPreferenceDestroy);
  KILN_FIND(cublasLtMatmulPreferenceSetAttribute);
  KILN_FIND(cublasLtMatrixLayoutCreate);
  KILN_FIND(cublasLtMatrixLayoutDestroy);
  KILN_FIND(cublasLtMatrixLayoutSetAttribute);
};
#undef KILN_FIND

const Api& api() {
  static const Api kApi;
  return kApi;
}

void check(cublasStatus_t status, std::string_view doing) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw DeviceError("cuBLASLt failed to {}: {}", doing, api().cublasLtGetStatusString(status));
}

/// It lasts as long as the process, and serves all threads and streams.
cublasLtHandle_t handleOf(int device) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::lock_guard lock(mutex);
  if (!handles.contains(device)) {
    cublasLtHandle_t handle = nullptr;
    check(api().cublasLtCreate(&handle), "start");
    handles[device] = handle;
  }
  return handles.at(device);
}

/// All that the choice of a kernel depends on.
struct Problem {
  cudaDataType_t factorType;
  /// Also that of the bias.
  cudaDataType_t resultType;
  cublasLtEpilogue_t epilogue;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  int32_t count;
  int64_t leftStep;
  int64_t rightStep;
  uint32_t alignment;

  auto operator<=>(const Problem&) const = default;
};

using Layout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;

/// The library's matrices are column-major, so it sees ours transposed.
Layout layoutOf(const Problem& problem, cudaDataType_t dtype, int64_t rows, int64_t columns, int64_t step) {
  cublasLtMatrixLayout_t created = nullptr;
  check(api().cublasLtMatrixLayoutCreate(&created, dtype, columns, rows, columns), "describe a matrix");
  Layout layout(created, api().cublasLtMatrixLayoutDestroy);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check(api().cublasLtMatrixLayoutSetAttribute(created, attribute, &value, sizeof(value)),
          "describe a batch");
  };
  if (problem.count > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, problem.count);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, step);
  }
  return layout;
}

/// It computes transpose(result) = transpose(right) * transpose(left).
class Plan {
 public:
  Plan(cublasLtHandle_t handle, const Problem& problem, bool tf32, const void* bias)
      : handle_(handle),
        left_(layoutOf(problem, problem.factorType, problem.rows, problem.depth, problem.leftStep)),
        right_(layoutOf(problem, problem.factorType, problem.depth, problem.columns, problem.rightStep)),
        result_(layoutOf(problem, problem.resultType, problem.rows, problem.columns,
                         problem.rows * problem.columns)) {
    const cublasComputeType_t sums =
        tf32 && problem.factorType == CUDA_R_32F ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    cublasLtMatmulDesc_t created = nullptr;
    check(api().cublasLtMatmulDescCreate(&created, sums, CUDA_R_32F), "describe a product");
    operation_.reset(created, api().cublasLtMatmulDescDestroy);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, static_cast<uint32_t>(problem.epilogue));
    if (bias != nullptr) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    choose(problem);
  }

  size_t workspaceBytes() const { return chosen_.workspaceSize; }

  void run(const void* left, const void* right, const void* bias, void* result, void* workspace,
           void* stream) {
    const float one = 1;
    const float zero = 0;
    if (bias != nullptr) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    check(api().cublasLtMatmul(handle_, operation_.get(), &one, right, right_.get(), left, left_.get(), &zero,
                               result, result_.get(), result, result_.get(), &chosen_.algo, workspace,
                               workspaceBytes(), static_cast<cudaStream_t>(stream)),
          "multiply");
  }

 private:
  template <typename Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check(api().cublasLtMatmulDescSetAttribute(operation_.get(), attribute, static_cast<const void*>(&value),
                                               sizeof(Value)),
          "describe an epilogue");
  }

  void choose(const Problem& problem) {
    cublasLtMatmulPreference_t wishes = nullptr;
    check(api().cublasLtMatmulPreferenceCreate(&wishes), "take preferences");
    const std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> owner(wishes,
                                                                  api().cublasLtMatmulPreferenceDestroy);
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(api().cublasLtMatmulPreferenceSetAttribute(wishes, attribute, &value, sizeof(value)),
            "take a preference");
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes);
    // Partial sums stay float32, and are added in a fixed order.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto matrix :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      wish(matrix, problem.alignment);

    const std::string doing = fmt::format("find a kernel for {} of [{}, {}] by [{}, {}]", problem.count,
                                          problem.rows, problem.depth, problem.depth, problem.columns);
    int found = 0;
    check(api().cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), right_.get(), left_.get(),
                                               result_.get(), result_.get(), wishes, 1, &chosen_, &found),
          doing);
    check(found > 0 ? chosen_.state : CUBLAS_STATUS_NOT_SUPPORTED, doing);
  }

  cublasLtHandle_t handle_;
  Layout left_;
  Layout right_;
  Layout result_;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation_;
  cublasLtMatmulHeuristicResult_t chosen_{};
};

cudaDataType_t typeOf(DLDataType dtype) {
  if (dtype.code == kDLBfloat) return CUDA_R_16BF;
  return dtype.bits == 16 ? CUDA_R_16F : CUDA_R_32F;
}

cublasLtEpilogue_t epilogueOf(bool hasBias, Activation activation) {
  switch (activation) {
    case Activation::Relu: return hasBias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case Activation::GeluTanh: return hasBias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    case Activation::None: break;
  }
  return hasBias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

class Cublas final : public LibraryCaller {
 public:
  Cublas(int device, bool tf32) : handle_(handleOf(device)), tf32_(tf32) {}

  Operand perform(const StepCall& step) override {
    const Product product(step.operands.at(0).shape, step.operands.at(1).shape);
    const bool widens = step.parameters.at(1) != 0;
    Operand result =
        step.makeResult(product.resultShape, widens ? DLDataType{kDLFloat, 32, 1} : step.operands[0].dtype);
    if (result.count() == 0) return result;
    if (product.depth == 0) {
      cuda::driver().memsetD8Async(reinterpret_cast<uintptr_t>(result.data), 0,
                                   result.count() * result.elementBytes(), step.call.stream);
      return result;
    }
    const std::lock_guard lock(mutex_);
    Workspace workspace;
    for (const Product::Run& run : product.runs) {
      for (int64_t first = 0; first < run.count; first += kLongestBatch) {
        multiply(step, product,
                 {run.left + first * run.leftStep, run.right + first * run.rightStep,
                  run.result + first * product.rows * product.columns,
                  std::min(kLongestBatch, run.count - first), run.leftStep, run.rightStep},
                 result, workspace);
      }
    }
    return result;
  }

 private:
  struct Workspace {
    void* memory = nullptr;
    size_t bytes = 0;
  };

  void multiply(const StepCall& step, const Product& product, const Product::Run& run, const Operand& results,
                Workspace& workspace) {
    const void* left = step.operands[0].at(run.left);
    const void* right = step.operands[1].at(run.right);
    const void* bias = step.operands.size() > 2 ? step.operands[2].data : nullptr;
    void* result = results.at(run.result);

    uint64_t lowBits = kBestAlignment;
    for (const void* address : {left, right, bias, static_cast<const void*>(result)})
      lowBits |= reinterpret_cast<uintptr_t>(address);
    if (run.count > 1)
      lowBits |=
          (run.leftStep | run.rightStep | product.rows * product.columns) * step.operands[0].elementBytes();
    const Problem problem{typeOf(step.operands[0].dtype),
                          typeOf(results.dtype),
                          epilogueOf(bias != nullptr, static_cast<Activation>(step.parameters.at(0))),
                          narrow(product.rows),
                          narrow(product.depth),
                          narrow(product.columns),
                          narrow(run.count),
                          run.leftStep,
                          run.rightStep,
                          static_cast<uint32_t>(lowBits & -lowBits)};

    if (plans_.size() == kMostPlans && !plans_.contains(problem)) plans_.clear();
    Plan& plan = plans_.try_emplace(problem, handle_, problem, tf32_, bias).first->second;
    if (plan.workspaceBytes() > workspace.bytes)
      workspace = {step.scratch(plan.workspaceBytes()), plan.workspaceBytes()};
    plan.run(left, right, bias, result, workspace.memory, step.call.stream);
  }

  cublasLtHandle_t handle_;
  const bool tf32_;
  std::mutex mutex_;
  std::map<Problem, Plan> plans_;
};

}  // namespace

std::unique_ptr<LibraryCaller> openCublas(int device, bool tf32) {
  return std::make_unique<Cublas>(device, tf32);
}

}  // namespace kiln::runtime::backends

#else

namespace kiln::runtime::backends {

std::unique_ptr<LibraryCaller> openCublas(int /*device*/, bool /*tf32*/) {
  throw DeviceError(
      "this TensorKiln was built without cublasLt.h\n  hint: build it where the CUDA toolkit is installed");
}

}  // namespace kiln::runtime::backends

#endif
