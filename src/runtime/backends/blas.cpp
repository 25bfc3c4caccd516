// Matrix products by OpenBLAS. Each step has two factors, and no parameters.

#include <cstring>

#include "runtime/backends/built_in.h"
#include "runtime/backends/library.h"
#include "runtime/backends/product.h"

namespace kiln::runtime::backends {
namespace {

/// cblas_sgemm and cblas_dgemm.
template <typename T>
using Gemm = void(int order, int transposeA, int transposeB, int m, int n, int k, T alpha, const void* a,
                  int lda, const void* b, int ldb, T beta, void* c, int ldc);
constexpr int kRowMajor = 101;
constexpr int kNoTranspose = 111;

struct BlasRunner {
  Steps steps;
  SharedLibrary library =
      openLibrary("OpenBLAS", "KILN_BLAS_LIBRARY", {"libopenblas.so.0", "libopenblas.so"});
  Gemm<float>* sgemm = library.find<Gemm<float>*>("cblas_sgemm");
  Gemm<double>* dgemm = library.find<Gemm<double>*>("cblas_dgemm");
};

template <typename T>
Operand multiply(Gemm<T>* gemm, const StepCall& step) {
  const Operand& left = step.operands.at(0);
  const Operand& right = step.operands.at(1);
  const Product product(left.shape, right.shape);
  Operand result = step.makeResult(product.resultShape);
  if (product.depth == 0) {
    if (result.count() > 0) std::memset(result.data, 0, result.count() * sizeof(T));
    return result;
  }
  for (const Product::Run& run : product.runs) {
    const int rows = narrow(product.rows);
    const int columns = narrow(product.columns);
    const int depth = narrow(product.depth);
    for (int64_t i = 0; i < run.count; ++i) {
      gemm(kRowMajor, kNoTranspose, kNoTranspose, rows, columns, depth, 1,
           left.at(run.left + i * run.leftStep), depth, right.at(run.right + i * run.rightStep), columns, 0,
           result.at(run.result + i * rows * columns), columns);
    }
  }
  return result;
}

kiln_status load(const kiln_stored_region* region, void** runner, kiln_failure* /*failure*/) {
  *runner = new BlasRunner{Steps(*region)};
  return KILN_OK;
}

kiln_status run(void* runner, kiln_call* call, kiln_failure* /*failure*/) {
  const auto& blas = *static_cast<const BlasRunner*>(runner);
  blas.steps.run(*call, [&](const StepCall& step) {
    return step.operands.at(0).dtype.bits == 32 ? multiply(blas.sgemm, step) : multiply(blas.dgemm, step);
  });
  return KILN_OK;
}

}  // namespace

const kiln_backend kBlas{.version = KILN_BACKEND_VERSION,
                         .name = "blas",
                         .memory = kDLCPU,
                         .load = load,
                         .run = run,
                         .free = [](void* runner) { delete static_cast<BlasRunner*>(runner); }};

}  // namespace kiln::runtime::backends
