#include "runtime/backends/region.h"

#include <algorithm>

#include "runtime/backends/constants.h"
#include "runtime/backends/queued_call.h"
#include "runtime/cuda/context.h"
#include "support/error.h"

namespace kiln::runtime {

Region::Region(const format::Artifact& artifact, size_t index, const Device& device, RegionWatcher watch,
               const PythonHost* python)
    : region_(*artifact.program().regions[index]),
      device_(device),
      watch_(std::move(watch)),
      description_("region of " + region_.backend),
      runner_(load(artifact, python)) {}

Region::~Region() {
  if (!region_.on_device) return;
  try {
    const cuda::Context& context = cuda::Context::of(device_.facts().index);
    const cuda::Context::Scope scope(context);
    context.waitForDevice();  // Work on a caller's stream may still use what the runner holds.
    runner_ = nullptr;
  } catch (const Error&) {
    runner_ = nullptr;  // The driver has shut down, or has failed for good.
  }
}

Runner Region::load(const format::Artifact& artifact, const PythonHost* python) {
  StoredRegion stored{region_, {}, {}, {}, {kDLCPU, 0}};
  std::optional<cuda::Context::Scope> scope;
  if (region_.on_device) {
    stored.device = {kDLCUDA, device_.facts().index};
    scope.emplace(cuda::Context::of(device_.facts().index));
  }
  for (const auto& option : region_.options) stored.options[option->name] = option->value;
  for (const auto& constant : region_.constants) {
    const Tensor& onHost = stored.hostConstants.emplace_back(restoreConstant(artifact, *constant));
    if (!region_.on_device) {
      stored.constants.push_back(onHost);
    } else if (constant->stored_shape.empty()) {
      const Pointer start = device_.weights() + static_cast<int64_t>(constant->offset);
      stored.constants.emplace_back(onHost.dtype(), onHost.shape(), start.address(), nullptr);
    } else {
      const std::span bytes(onHost.data(), onHost.byteCount());
      const cuda::Owned copy = cuda::Context::of(device_.facts().index).upload(bytes);
      uploaded_.push_back(copy);
      stored.constants.emplace_back(onHost.dtype(), onHost.shape(), copy.get(), nullptr);
    }
  }
  if (region_.provider.empty()) return loadNativeRunner(stored);
  if (python != nullptr) return python->loadRegion(stored);
  throw DeviceError(
      "region {} needs the back end {}, which is written in Python\n"
      "  hint: load this model with tensorkiln.load, or use the `kiln` command that pip installs",
      quote(region_.name), quote(region_.backend));
}

void Region::run(const format::RunRegionT& step, const Registers& registers, LaunchRecord* record) const {
  const bool copies = !region_.on_device && device_.facts().kind != DeviceKind::Cpu;
  QueuedCall call(region_, step, registers, copies);
  const auto now = [&] {
    if (region_.on_device) cuda::driver().streamSynchronize(call.stream());
    return std::chrono::steady_clock::now();
  };
  if (record != nullptr) record->start = now();
  runner_(call);
  if (record != nullptr) record->duration = now() - record->start;

  const std::vector<Tensor> outputs = call.finish();
  if (watch_) watch_(step.region, call.onHost(call.inputs()), call.onHost(outputs));
  if (record == nullptr) return;
  record->symbol = region_.name;
  record->description = description_;
  record->nodes = region_.nodes;
  record->tasks = 1;
  record->flops = registers.sizes[step.flops];
  for (const std::vector<Tensor>* tensors : {&call.inputs(), &outputs}) {
    for (const Tensor& tensor : *tensors) record->bytes += tensor.byteCount();
  }
}

}  // namespace kiln::runtime
