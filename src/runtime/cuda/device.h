#pragma once

#include "format/artifact.h"
#include "runtime/device.h"

namespace kiln::runtime::cuda {

/// Loads the artifact's kernels and uploads its weights. Throws DeviceError if the device cannot run them.
std::unique_ptr<Device> openDevice(const format::Artifact& artifact, int index);

/// `handle` is a CUstream of that device; null is its default stream. Throws DeviceError if a capture
/// has made it unusable.
Stream identifyStream(int device, void* handle);

}  // namespace kiln::runtime::cuda
