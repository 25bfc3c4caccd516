#include <algorithm>
#include <atomic>
#include <new>
#include <tuple>

#include "kiln/runtime.h"
#include "runtime/backends/registry.h"
#include "runtime/dlpack.h"
#include "runtime/model.h"
#include "support/error.h"
#include "support/progress.h"

namespace kiln::runtime {
namespace {

/// C's view of some ports, which must outlive it.
class PortTable {
 public:
  explicit PortTable(const std::vector<Port>& ports) : dimensionNames_(ports.size()) {
    for (size_t i = 0; i < ports.size(); ++i) {
      const Port& port = ports[i];
      for (const std::string& name : port.dimensionNames) {
        dimensionNames_[i].push_back(name.empty() ? nullptr : name.c_str());
      }
      ports_.push_back({port.name.c_str(), toDlpack(port.dtype), static_cast<int>(port.shape.size()),
                        port.shape.data(), dimensionNames_[i].data()});
    }
  }

  size_t size() const { return ports_.size(); }
  const kiln_port* find(size_t index) const { return index < size() ? &ports_[index] : nullptr; }

 private:
  std::vector<std::vector<const char*>> dimensionNames_;
  std::vector<kiln_port> ports_;
};

thread_local std::string lastError;

kiln_status fail(kiln_status status, const char* message) noexcept {
  try {
    lastError = message;
  } catch (const std::bad_alloc&) {
    lastError = "out of memory";  // Short enough to need no allocation.
  }
  return status;
}

template <typename Action>
kiln_status statusOf(const Action& action) noexcept {
  try {
    action();
    return KILN_OK;
  } catch (const ModelError& error) {
    return fail(KILN_MODEL_ERROR, error.what());
  } catch (const InputError& error) {
    return fail(KILN_INPUT_ERROR, error.what());
  } catch (const ArtifactError& error) {
    return fail(KILN_ARTIFACT_ERROR, error.what());
  } catch (const DeviceError& error) {
    return fail(KILN_DEVICE_ERROR, error.what());
  } catch (const Cancelled& error) {
    return fail(KILN_CANCELLED, error.what());
  } catch (const std::bad_alloc&) {
    return fail(KILN_DEVICE_ERROR, "out of memory");
  } catch (const std::exception& error) {
    return fail(KILN_INTERNAL_ERROR, error.what());
  }
}

void requireArgument(const void* pointer, std::string_view name) {
  if (pointer == nullptr) throw InputError("the argument `{}` is NULL", name);
}

std::vector<OwnedDlpack> runOnHost(const Model& model, std::span<const DLTensor> inputs) {
  const std::vector<Port>& ports = model.signature().inputs;
  std::vector<Tensor> tensors(inputs.size());
  for (size_t i = 0; i < std::min(inputs.size(), ports.size()); ++i)
    tensors[i] = viewDlpack(inputs[i], ports[i].name);
  std::vector<OwnedDlpack> results;
  for (Tensor& output : model.run(tensors)) results.push_back(toDlpack(std::move(output)));
  return results;
}

std::vector<OwnedDlpack> runOnStream(const Model& model, std::span<const DLTensor> inputs, void* stream) {
  const std::vector<Port>& ports = model.signature().inputs;
  std::vector<Tensor> tensors(inputs.size());
  std::vector<Place> places(inputs.size());
  for (size_t i = 0; i < std::min(inputs.size(), ports.size()); ++i) {
    std::tie(tensors[i], places[i]) = viewDlpack(inputs[i], ports[i].name, model.device());
  }
  std::vector<OwnedDlpack> results;
  for (const cuda::DeviceTensor& output : model.runOnStream(tensors, places, stream)) {
    results.push_back(toDlpack(output.view(), {kDLCUDA, output.device()}));
  }
  return results;
}

}  // namespace
}  // namespace kiln::runtime

using namespace kiln::runtime;

struct kiln_model {
  Model model;
  PortTable inputs{model.signature().inputs};
  PortTable outputs{model.signature().outputs};
};

struct kiln_cancellation {
  std::atomic<bool> isRequested = false;
  static_assert(decltype(isRequested)::is_always_lock_free, "a signal handler must be able to set it");
};

namespace {

template <typename Run>
kiln_status checkAndRun(const kiln_model* model, const DLTensor* inputs, size_t inputCount,
                        DLManagedTensor** outputs, size_t outputCount, const kiln_cancellation* cancellation,
                        const Run& run) {
  return statusOf([&] {
    if (outputCount > 0) requireArgument(outputs, "outputs");
    std::fill_n(outputs, outputCount, nullptr);
    if (inputCount > 0) requireArgument(inputs, "inputs");
    requireArgument(model, "model");
    if (outputCount != model->outputs.size()) {
      throw kiln::InputError("there is room for {} outputs, but the model has {}", outputCount,
                             model->outputs.size());
    }
    const kiln::Cancellable cancellable(cancellation != nullptr ? &cancellation->isRequested : nullptr);
    kiln::checkpoint();
    std::vector<OwnedDlpack> results = run(model->model, std::span(inputs, inputCount));
    for (size_t i = 0; i < outputCount; ++i) outputs[i] = results[i].release();
  });
}

}  // namespace

const char* kiln_version() { return KILN_VERSION; }

const char* kiln_last_error() { return lastError.c_str(); }

kiln_status kiln_model_load(const char* path, int threads, kiln_model** model) {
  return kiln_model_load_on_device(path, threads, 0, model);
}

kiln_status kiln_model_load_on_device(const char* path, int threads, int device, kiln_model** model) {
  return kiln_model_load_with_flags(path, threads, device, 0, model);
}

kiln_status kiln_model_load_with_flags(const char* path, int threads, int device, unsigned flags,
                                       kiln_model** model) {
  return statusOf([&] {
    requireArgument(model, "model");
    *model = nullptr;
    requireArgument(path, "path");
    if ((flags & ~unsigned{KILN_LOAD_SHARE_WEIGHTS}) != 0)
      throw kiln::InputError("the flags {:#x} are unknown", flags);
    const bool shares = (flags & KILN_LOAD_SHARE_WEIGHTS) != 0;
    *model =
        new kiln_model{Model::load(path, {.threads = threads, .device = device, .shareWeights = shares})};
  });
}

kiln_status kiln_backend_register(const kiln_backend* backend) {
  return statusOf([&] {
    requireArgument(backend, "backend");
    registerBackend(*backend);
  });
}

void kiln_model_free(kiln_model* model) { delete model; }

size_t kiln_model_input_count(const kiln_model* model) { return model != nullptr ? model->inputs.size() : 0; }

size_t kiln_model_output_count(const kiln_model* model) {
  return model != nullptr ? model->outputs.size() : 0;
}

const kiln_port* kiln_model_input(const kiln_model* model, size_t index) {
  return model != nullptr ? model->inputs.find(index) : nullptr;
}

const kiln_port* kiln_model_output(const kiln_model* model, size_t index) {
  return model != nullptr ? model->outputs.find(index) : nullptr;
}

DLDevice kiln_model_device(const kiln_model* model) {
  if (model == nullptr || model->model.device().kind == DeviceKind::Cpu) return {kDLCPU, 0};
  const DeviceFacts& device = model->model.device();
  return {device.kind == DeviceKind::Cuda ? kDLCUDA : kDLOpenCL, device.index};
}

kiln_status kiln_model_run(const kiln_model* model, const DLTensor* inputs, size_t inputCount,
                           DLManagedTensor** outputs, size_t outputCount) {
  return kiln_model_run_cancellable(model, inputs, inputCount, outputs, outputCount, nullptr);
}

kiln_status kiln_model_run_on_stream(const kiln_model* model, const DLTensor* inputs, size_t inputCount,
                                     DLManagedTensor** outputs, size_t outputCount, void* stream) {
  return kiln_model_run_on_stream_cancellable(model, inputs, inputCount, outputs, outputCount, stream,
                                              nullptr);
}

kiln_status kiln_cancellation_create(kiln_cancellation** cancellation) {
  return statusOf([&] {
    requireArgument(cancellation, "cancellation");
    *cancellation = nullptr;
    *cancellation = new kiln_cancellation;
  });
}

void kiln_cancellation_free(kiln_cancellation* cancellation) { delete cancellation; }

void kiln_cancellation_request(kiln_cancellation* cancellation) {
  if (cancellation != nullptr) cancellation->isRequested = true;
}

void kiln_cancellation_reset(kiln_cancellation* cancellation) {
  if (cancellation != nullptr) cancellation->isRequested = false;
}

kiln_status kiln_model_run_cancellable(const kiln_model* model, const DLTensor* inputs, size_t inputCount,
                                       DLManagedTensor** outputs, size_t outputCount,
                                       const kiln_cancellation* cancellation) {
  return checkAndRun(model, inputs, inputCount, outputs, outputCount, cancellation, runOnHost);
}

kiln_status kiln_model_run_on_stream_cancellable(const kiln_model* model, const DLTensor* inputs,
                                                 size_t inputCount, DLManagedTensor** outputs,
                                                 size_t outputCount, void* stream,
                                                 const kiln_cancellation* cancellation) {
  return checkAndRun(model, inputs, inputCount, outputs, outputCount, cancellation,
                     [&](const Model& loaded, std::span<const DLTensor> given) {
                       return runOnStream(loaded, given, stream);
                     });
}
