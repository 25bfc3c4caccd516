// tensorkiln._runtime. Its types are described in _runtime.pyi.

#include "bindings/backends.h"
#include "bindings/convert.h"
#include "bindings/device_tensors.h"
#include "format/artifact.h"
#include "kiln/runtime.h"
#include "runtime/cuda/driver.h"
#include "runtime/loading.h"
#include "runtime/model.h"
#include "support/error.h"

namespace kiln::bindings {
namespace {

using format::Artifact;
using runtime::Model;

void raise(const char* className, std::string_view message) {
  PyErr_SetObject(nb::module_::import_("tensorkiln._support.errors").attr(className).ptr(),
                  toPython(message).ptr());
}

/// It serves tensorkiln._compiler too, which shares this module's nanobind domain.
void translateError(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ModelError& error) {
    raise("ModelError", error.what());
  } catch (const InputError& error) {
    raise("InputError", error.what());
  } catch (const ArtifactError& error) {
    raise("ArtifactError", error.what());
  } catch (const DeviceError& error) {
    raise("DeviceError", error.what());
  } catch (const std::bad_alloc&) {
    raise("DeviceError", "out of memory");
  } catch (const std::exception& error) {
    raise("InternalError", error.what());
  }
}

nb::list describe(const std::vector<runtime::Port>& ports) {
  nb::list list;
  for (const runtime::Port& port : ports) {
    nb::list shape;
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      const bool isFixed = port.shape[axis] != runtime::kVariableSize;
      shape.append(isFixed ? nb::cast(port.shape[axis]) : nb::object(toPython(port.dimensionNames[axis])));
    }
    list.append(nb::make_tuple(toPython(port.name), nb::tuple(shape), toPython(longName(port.dtype))));
  }
  return list;
}

Artifact artifactFromFile(const nb::bytes& encoded, bool shareWeights, int threads) {
  const std::string path(encoded.c_str(), encoded.size());
  return withoutGil([&] { return runtime::openArtifact(path, shareWeights, threads); });
}

Artifact artifactFromBytes(const nb::bytes& contents) {
  const std::span bytes(static_cast<const std::byte*>(contents.data()), contents.size());
  return withoutGil([&] { return Artifact::fromBytes(bytes); });
}

void bindArtifact(nb::module_& module) {
  nb::class_<Artifact>(module, "Artifact")
      .def_static("open", artifactFromFile, nb::arg(), nb::arg("share_weights") = false,
                  nb::arg("threads") = 0)
      .def_static("from_bytes", artifactFromBytes)
      .def("to_bytes",
           [](const Artifact& self) { return nb::bytes(self.bytes().data(), self.bytes().size()); })
      .def("save",
           [](const Artifact& self, const nb::bytes& encoded) {
             const std::string path(encoded.c_str(), encoded.size());
             withoutGil([&] { self.save(path); });
           })
      .def("target", [](const Artifact& self) { return toPython(self.program().target->name); })
      .def("is_for_cuda",
           [](const Artifact& self) { return self.program().target->device == format::Device::Cuda; })
      .def("inputs", [](const Artifact& self) { return describe(runtime::Signature(self.program()).inputs); })
      .def("outputs",
           [](const Artifact& self) { return describe(runtime::Signature(self.program()).outputs); });
}

class RuntimeHost final : public runtime::PythonHost {
  runtime::Runner loadRegion(const runtime::StoredRegion& stored) const override {
    return loadPythonRunner(stored);
  }
};

void bindModel(nb::module_& module) {
  nb::class_<Model> model(module, "Model");
  model
      .def("__init__",
           [](Model* self, const Artifact& artifact, int threads, int device) {
             const RuntimeHost python;
             withoutGil([&] {
               new (self) Model(artifact, {.threads = threads, .device = device, .python = &python});
             });
           })
      .def("check_names",
           [](const Model& self, const nb::list& names) {
             std::map<std::string, Tensor> named;
             for (const nb::handle name : names) named[textFromPython(name)];
             self.signature().arrange(named);
           })
      .def("run", [](const Model& self, const nb::dict& arrays) {
        const std::map<std::string, Tensor> inputs = tensorsFromPython(arrays);
        return toPython(withoutGil([&] { return self.run(inputs); }));
      });
  bindDeviceTensors(module, model);
}

}  // namespace
}  // namespace kiln::bindings

NB_MODULE(_runtime, module) {
  using namespace kiln::bindings;
  // A model that a daemon thread or a global still holds at exit is no fault worth a warning.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translateError);
  module.attr("version") = kiln_version();
  module.def("cuda_compute_capability", [](int device) {
    return kiln::runtime::cuda::computeCapabilityOf(kiln::runtime::cuda::findDevice(device));
  });
  bindArtifact(module);
  bindModel(module);
}
