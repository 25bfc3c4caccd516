#include "driver/backend.h"

#include <exception>

#include "driver/backends/built_in.h"
#include "driver/graph_view.h"
#include "driver/pipeline.h"
#include "ir/verifier.h"
#include "passes/arithmetic/narrow_factors.h"
#include "runtime/dlpack.h"

namespace kiln::driver {
namespace {

/// No exception may pass through a back end's C code, so the first is kept until that returns.
struct NativeRegion : kiln_region {
  template <typename Action>
  static size_t guarded(kiln_region* region, const Action& action) {
    auto& self = *static_cast<NativeRegion*>(region);
    try {
      return action(self);
    } catch (...) {
      if (!self.failure) self.failure = std::current_exception();
      return 0;
    }
  }

  static void addToPayload(kiln_region* region, const void* bytes, size_t size) {
    guarded(region, [&](NativeRegion& self) {
      const auto* first = static_cast<const uint8_t*>(bytes);
      self.compiled.payload.insert(self.compiled.payload.end(), first, first + size);
      return size;
    });
  }

  static size_t addConstant(kiln_region* region, const DLTensor* constant) {
    return guarded(region, [&](NativeRegion& self) {
      if (constant == nullptr) throw InputError("it keeps a constant that is NULL");
      std::optional<Tensor> tensor = self.view->constantAt(constant);
      if (!tensor) {
        const Tensor borrowed = runtime::viewDlpack(*constant, "constant");
        tensor = Tensor::allocate(borrowed.dtype(), borrowed.shape());
        borrowed.copyTo(tensor->mutableData());
      }
      self.compiled.constants.push_back(*tensor);
      return self.compiled.constants.size() - 1;
    });
  }

  const GraphView* view = nullptr;
  CompiledRegion compiled;
  std::exception_ptr failure;
};

class NativeBackend final : public Backend {
 public:
  NativeBackend(const kiln_backend& backend, BackendOptions options)
      : backend_(backend), given_(std::move(options)), options_(runtime::optionValues(backend, given_)) {
    onDevice = backend.memory == kDLCUDA;
    if (backend.passes == nullptr) passes = {"fold_constant"};
    for (const char* const* name = backend.passes; name != nullptr && *name != nullptr; ++name)
      passes.emplace_back(*name);
  }

  passes::Claim claimIn(const ir::Module& module) const override {
    return [this, view = std::make_shared<GraphView>(module)](const ir::Node& node) {
      kiln_node& described = view->nodeFor(node);
      runtime::callBackend(
          fmt::format("back end {} cannot judge node {}", quote(backend_.name), quote(node.origin)),
          KILN_MODEL_ERROR, [&](kiln_failure* /*failure*/) {
            described.claimed = backend_.claims(&described, options_.data()) != 0 ? 1 : 0;
            return KILN_OK;
          });
      return described.claimed != 0;
    };
  }

  CompiledRegion compile(const std::string& name, const ir::Module& module) const override {
    GraphView view(module);
    NativeRegion region{view.asRegion(), &view};
    region.options = options_.data();
    region.write = NativeRegion::addToPayload;
    region.keep = NativeRegion::addConstant;
    runtime::callBackend(runtime::cannot("compile", backend_.name, name), KILN_MODEL_ERROR,
                         [&](kiln_failure* failure) {
                           const kiln_status status = backend_.compile(&region, failure);
                           if (region.failure) std::rethrow_exception(region.failure);
                           return status;
                         });
    return std::move(region.compiled);
  }

 private:
  const kiln_backend& backend_;
  const BackendOptions given_;
  const std::vector<const char*> options_;
};

/// A public pass, or the stage of the GPU pipeline that a library for tensor cores needs too.
Step preparation(const std::string& name) {
  return name == "narrow_factors" ? Step{name, passes::narrowFactors} : stepNamed(name);
}

}  // namespace

std::unique_ptr<Backend> openBackend(const std::string& name, const BackendOptions& options,
                                     const PythonHost* python) {
  if (python != nullptr) {
    if (std::unique_ptr<Backend> backend = python->openBackend(name, options)) return backend;
  }
  const kiln_backend* native = runtime::findNativeBackend(name);
  if (native == nullptr) throw InputError(runtime::describeMissingBackend(name));
  return std::make_unique<NativeBackend>(backends::withCompilingHalf(*native), options);
}

ir::Module partition(const ir::Module& module, const std::string& name, const BackendOptions& options,
                     const PythonHost* python) {
  const std::unique_ptr<Backend> backend = openBackend(name, options, python);
  // A mark would split a region, which would then also compute what only the gradient needs.
  std::vector<Step> steps{stepNamed("drop_gradient_marks")};
  for (const std::string& pass : backend->passes) steps.push_back(preparation(pass));
  // Regions that are marked already keep their own options.
  const ir::Module prepared = passes::partitionGraph(runSteps(module, steps, {}));

  ir::Module result = passes::partitionGraph(
      passes::mergeCompilerRegions(passes::annotateTarget(prepared, name, backend->claimIn(prepared))));
  for (auto& [functionName, function] : result.functions) {
    if (!prepared.functions.contains(functionName))
      function.attributes.insert(options.begin(), options.end());
  }
  verify(result);
  return result;
}

BackendRequest parseBackendRequest(std::string_view request) {
  const std::string_view name = request.substr(0, request.find(':'));
  BackendOptions options;
  for (std::string_view rest = request.substr(name.size()); !rest.empty();) {
    const std::string_view item = rest.substr(1, rest.find(',', 1) - 1);
    rest.remove_prefix(item.size() + 1);
    const size_t equals = item.find('=');
    if (equals == std::string_view::npos)
      throw InputError("write the options in {} as NAME:OPTION=VALUE,OPTION=VALUE", quote(request));
    options[std::string(item.substr(0, equals))] = item.substr(equals + 1);
  }
  return {std::string(name), std::move(options)};
}

}  // namespace kiln::driver
