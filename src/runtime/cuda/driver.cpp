#include "runtime/cuda/driver.h"

#include "support/error.h"

namespace kiln::runtime {

int cudaComputeCapability(int device) { return cuda::computeCapabilityOf(cuda::findDevice(device)); }

int cudaDriverVersion() {
  const auto ask = SharedLibrary({"libcuda.so.1"}).tryFind<cuda::Result (*)(int*)>("cuDriverGetVersion");
  int version = 0;
  if (ask == nullptr || ask(&version) != cuda::kSuccess) return 0;
  return version / 1000 * 100 + version % 1000 / 10;
}

}  // namespace kiln::runtime

namespace kiln::runtime::cuda {

std::string explain(Result result, const char* function) {
  const char* text = nullptr;
  if (driver().getErrorString.unchecked(result, &text) != kSuccess || text == nullptr) text = "unknown error";
  return fmt::format("{} (CUDA error {} in {})", text, result, function);
}

void fail(Result result, const char* function) { throw DeviceError(explain(result, function)); }

const Driver& driver() {
  static const Driver kDriver;
  return kDriver;
}

int findDevice(int index) {
  refuseAfterFork();
  const Result started = driver().init.unchecked(0);
  if (started == kStubLibrary) {
    throw DeviceError(
        "this model is for CUDA, and no NVIDIA driver is installed (libcuda.so.1 is the toolkit's stub)");
  }
  if (started != kSuccess && started != kNoDevice) fail(started, driver().init.name);
  int count = 0;
  if (started == kSuccess) driver().deviceGetCount(&count);
  if (count == 0) {
    throw DeviceError(
        "this model is for CUDA, and there is no CUDA device\n"
        "  hint: see whether nvidia-smi lists one, and whether CUDA_VISIBLE_DEVICES hides it");
  }
  if (index < 0 || index >= count)
    throw DeviceError("there is no CUDA device {}: this machine has {}", index, count);
  int device = 0;
  driver().deviceGet(&device, index);
  return device;
}

int attributeOf(int device, int attribute) {
  int value = 0;
  driver().deviceGetAttribute(&value, attribute, device);
  return value;
}

int computeCapabilityOf(int device) {
  return 10 * attributeOf(device, kComputeCapabilityMajor) + attributeOf(device, kComputeCapabilityMinor);
}

}  // namespace kiln::runtime::cuda
