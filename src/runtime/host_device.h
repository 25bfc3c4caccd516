#pragma once

#include "format/artifact.h"
#include "runtime/device.h"
#include "runtime/thread_pool.h"

namespace kiln::runtime {

/// Loads an artifact for the CPU, which must outlive the device.
/// Throws ArtifactError if this machine cannot run it.
std::unique_ptr<Device> openHost(const format::Artifact& artifact, Parallelism parallelism);

}  // namespace kiln::runtime
