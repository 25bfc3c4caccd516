#include "bindings/device_tensors.h"

#include <tuple>

#include "bindings/convert.h"
#include "runtime/cuda/context.h"
#include "runtime/dlpack.h"
#include "runtime/opencl/context.h"
#include "support/error.h"

namespace kiln::bindings {
namespace {

using runtime::Model;
using runtime::cuda::DeviceTensor;

/// A consumer renames the capsule when it takes the tensor over.
constexpr const char* kCapsuleName = "dltensor";

nb::object capsuleOf(const DeviceTensor& tensor) {
  runtime::OwnedDlpack exported = runtime::toDlpack(tensor.view(), {kDLCUDA, tensor.device()});
  PyObject* capsule = PyCapsule_New(exported.get(), kCapsuleName, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kCapsuleName) == 0) return;
    runtime::DlpackDeleter()(static_cast<DLManagedTensor*>(PyCapsule_GetPointer(self, kCapsuleName)));
  });
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = exported.release();
  return nb::steal(capsule);
}

/// Each input is a DLPack capsule, which is only borrowed, an item as for tensorsFromPython, or None for its
/// default.
nb::list runOnStream(const Model& model, const nb::list& inputs, uintptr_t stream, nb::handle state,
                     nb::handle seed, nb::handle out) {
  const auto destinations = destinationsFrom(model, out, /*isOnStream=*/true);
  runtime::RunOptions options = runOptionsFrom(state, seed);
  options.destinations = destinations;
  const std::vector<runtime::Port>& ports = model.signature().inputs;
  ensure(inputs.size() == ports.size(), "the inputs were not counted");
  std::vector<Tensor> tensors(ports.size());
  std::vector<runtime::Place> places(ports.size(), runtime::Place::Host);
  for (size_t i = 0; i < ports.size(); ++i) {
    const nb::object input = inputs[i];
    if (input.is_none()) {
      tensors[i] = runtime::leftOut();
    } else if (PyCapsule_IsValid(input.ptr(), kCapsuleName) != 0) {
      const auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(input.ptr(), kCapsuleName));
      std::tie(tensors[i], places[i]) =
          runtime::viewDlpack(managed->dl_tensor, ports[i].name, model.device());
    } else if (nb::isinstance<nb::tuple>(input)) {
      tensors[i] = tensorFromPython(ports[i].name, nb::object(input[0]), nb::cast<bool>(input[1]));
    } else {
      throw InputError("the __dlpack__ method of input {} gave no DLPack capsule", quote(ports[i].name));
    }
  }
  std::vector<DeviceTensor> results = withoutGil(
      [&] { return model.runOnStream(tensors, places, reinterpret_cast<void*>(stream), options); });
  nb::list outputs;
  for (DeviceTensor& output : withoutDelivered(std::move(results), destinations))
    outputs.append(nb::cast(std::move(output)));
  return outputs;
}

}  // namespace

runtime::RunOptions runOptionsFrom(nb::handle state, nb::handle seed) {
  // Otherwise a Ctrl-C during a short run would be raised after the state had moved on.
  runtime::RunOptions options{.lastCheck = runSignalHandlers};
  if (!state.is_none()) options.state = nb::cast<runtime::State*>(state);
  if (!seed.is_none()) options.seed = static_cast<int64_t>(nb::cast<uint64_t>(seed));
  return options;
}

std::vector<std::optional<runtime::Destination>> destinationsFrom(const Model& model, nb::handle out,
                                                                  bool isOnStream) {
  if (out.is_none()) return {};
  const std::vector<runtime::Port>& ports = model.signature().outputs;
  ensure(nb::len(out) == ports.size(), "the outputs were not counted");
  std::vector<std::optional<runtime::Destination>> destinations(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const nb::object item = out[i];
    if (item.is_none()) continue;
    const nb::object capsule = item[0];
    if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0)
      throw InputError("the tensor for output {} gave no DLPack capsule", quote(ports[i].name));
    DLTensor tensor =
        static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName))->dl_tensor;
    if (nb::cast<bool>(item[1])) tensor.dtype = runtime::toDlpack(DType::BF16);
    destinations[i] = runtime::viewDestination(tensor, ports[i].name, isOnStream ? &model.device() : nullptr);
  }
  return destinations;
}

void bindDeviceTensors(nb::module_& module, nb::class_<Model>& model) {
  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def_static("from_host",
                  [](nb::handle array, bool isBfloat16, int device) {
                    const Tensor host = tensorFromPython("array", array, isBfloat16);
                    return withoutGil([&] { return DeviceTensor::fromHost(host, device); });
                  })
      .def("shape",
           [](const DeviceTensor& self) {
             nb::list shape;
             for (const int64_t size : self.view().shape()) shape.append(size);
             return nb::tuple(shape);
           })
      .def("dtype", [](const DeviceTensor& self) { return toPython(longName(self.view().dtype())); })
      .def("device", &DeviceTensor::device)
      .def("is_captured", &DeviceTensor::isCaptured)
      .def("share", &DeviceTensor::share)
      .def("use_on",
           [](const DeviceTensor& self, uintptr_t stream) {
             withoutGil([&] { self.useOn(reinterpret_cast<void*>(stream)); });
           })
      .def("rewritten_on", [](const DeviceTensor& self,
                              uintptr_t stream) { return self.rewrittenOn(reinterpret_cast<void*>(stream)); })
      .def("capsule", capsuleOf)
      .def("to_host", [](const DeviceTensor& self) {
        return toPython(std::vector{withoutGil([&] { return self.toHost(); })});
      });
  model.def("run_on_stream", runOnStream, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
            nb::arg().none());
  module.def("cuda_synchronize", [](int device) { withoutGil([&] { runtime::cuda::synchronize(device); }); });
  module.def("cuda_device_name",
             [](int device) { return toPython(runtime::cuda::Context::of(device).facts().name); });
  module.def("opencl_device_name",
             [](int device) { return toPython(runtime::opencl::Context::of(device).name()); });
}

}  // namespace kiln::bindings
