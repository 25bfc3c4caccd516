#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/backends/registry.h"
#include "support/tensor.h"

// What the runtime asks of a back end, whatever it is written in.

namespace kiln::format {
struct RegionT;
}

namespace kiln::runtime {

/// One run of a region, as kiln_call describes it. A tensor without an owner lasts only for the call.
class RegionCall {
 public:
  virtual ~RegionCall() = default;

  virtual const std::vector<Tensor>& inputs() const = 0;
  virtual size_t outputCount() const = 0;
  virtual void* stream() const = 0;
  /// Throws an Error if the shape is wrong, or is needed and missing.
  virtual Tensor output(size_t index, const std::optional<Tensor::Dims>& shape) = 0;
  virtual void* scratch(int64_t bytes) = 0;
};

using Runner = std::function<void(RegionCall&)>;

/// The region and the memory of `constants` outlive the runner. `hostConstants` own theirs.
struct StoredRegion {
  const format::RegionT& region;
  BackendOptions options;
  std::vector<Tensor> hostConstants;
  std::vector<Tensor> constants;
  DLDevice device;
};

/// The start of a message: `back end "blas" cannot run region "blas_0"`.
std::string cannot(std::string_view verb, const std::string& backend, const std::string& region);

Runner loadNativeRunner(const StoredRegion& stored);

/// What a program that runs inside Python adds to the runtime. The compiler and the command each extend it.
/// Whatever takes a pointer to one takes null where there is no Python.
class PythonHost {
 public:
  virtual ~PythonHost() = default;

  /// For a region that has a provider.
  virtual Runner loadRegion(const StoredRegion& stored) const = 0;
};

}  // namespace kiln::runtime
