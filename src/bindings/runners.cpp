#include "bindings/backends.h"
#include "format/program_generated.h"
#include "support/error.h"

namespace kiln::bindings {
namespace {

using runtime::RegionCall;

/// (array, is_bfloat16), or on a device (address, shape, dtype).
nb::object describe(const Tensor& tensor, bool onDevice) {
  if (onDevice) {
    nb::list shape;
    for (const int64_t size : tensor.shape()) shape.append(size);
    return nb::make_tuple(reinterpret_cast<uintptr_t>(tensor.data()), nb::tuple(shape),
                          toPython(longName(tensor.dtype())));
  }
  if (tensor.owner()) return toPython(std::vector{tensor})[0];
  // Python can keep an array for longer than the call, as a traceback does.
  Tensor copy = Tensor::allocate(tensor.dtype(), tensor.shape());
  tensor.copyTo(copy.mutableData());
  return toPython(std::vector{copy})[0];
}

void run(const nb::object& runner, RegionCall& call, bool onDevice) {
  const nb::gil_scoped_acquire gil;
  nb::list inputs;
  for (const Tensor& input : call.inputs()) inputs.append(describe(input, onDevice));
  const std::shared_ptr<RegionCall> ongoing(&call, [](RegionCall* /*borrowed*/) {});
  const auto output = [watched = std::weak_ptr(ongoing), onDevice](size_t index, bool hasShape,
                                                                   const nb::tuple& sizes) {
    const std::shared_ptr<RegionCall> current = watched.lock();
    if (!current) throw InputError("this call of a region has ended");
    Tensor::Dims shape;
    for (const nb::handle size : sizes) shape.push_back(nb::cast<int64_t>(size));
    return describe(current->output(index, hasShape ? std::optional(shape) : std::nullopt), onDevice);
  };
  runner(inputs, call.outputCount(), nb::cpp_function(output), reinterpret_cast<uintptr_t>(call.stream()));
}

}  // namespace

runtime::Runner loadPythonRunner(const runtime::StoredRegion& stored) {
  const nb::gil_scoped_acquire gil;
  const format::RegionT& region = stored.region;
  nb::object runner =
      nb::module_::import_("tensorkiln._backends.bridge")
          .attr("load")(toPython(region.name), toPython(region.backend), toPython(region.provider),
                        toDictionary(stored.options), nb::bytes(region.payload.data(), region.payload.size()),
                        toPython(stored.hostConstants), region.on_device, stored.device.device_id);
  return [kept = keep(std::move(runner)), onDevice = region.on_device](RegionCall& call) {
    run(*kept, call, onDevice);
  };
}

}  // namespace kiln::bindings
