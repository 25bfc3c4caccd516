#pragma once

#include <memory>
#include <string>
#include <vector>

#include "passes/regions/region_passes.h"
#include "runtime/backends/runner.h"

// What the compiler asks of an external back end, whatever it is written in.

namespace kiln::driver {

using runtime::BackendOptions;

struct CompiledRegion {
  std::vector<uint8_t> payload;
  std::vector<Tensor> constants;
};

/// A back end with its options set.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Answers for the nodes of the module, in order. The back end must outlive the result.
  virtual passes::Claim claimIn(const ir::Module& module) const = 0;
  virtual CompiledRegion compile(const std::string& name, const ir::Module& region) const = 0;

  /// Where Python finds its class. Empty for a native one.
  std::string provider;
  /// It works in a CUDA device's memory.
  bool onDevice = false;
  /// It takes the operators that the ONNX importer lacks. Only one in Python can.
  bool runsUnknown = false;
  /// What to run before it claims.
  std::vector<std::string> passes;
};

class PythonHost : public runtime::PythonHost {
 public:
  /// Null unless a back end of that name is written in Python.
  virtual std::unique_ptr<Backend> openBackend(const std::string& name,
                                               const BackendOptions& options) const = 0;
};

/// Python is asked first. Throws InputError for a wrong name or option.
std::unique_ptr<Backend> openBackend(const std::string& name, const BackendOptions& options,
                                     const PythonHost* python);

/// Gives the nodes that a back end claims to it, as calls of global functions that have its name and options
/// as attributes.
ir::Module partition(const ir::Module& module, const std::string& name, const BackendOptions& options,
                     const PythonHost* python);

struct BackendRequest {
  std::string name;
  BackendOptions options;
};

/// Reads text such as "cublas:tf32=true,propagate_nan=false".
BackendRequest parseBackendRequest(std::string_view request);

}  // namespace kiln::driver
