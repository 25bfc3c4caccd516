#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "runtime/backends/runner.h"
#include "runtime/device.h"
#include "runtime/profile.h"

namespace kiln::format {
class Artifact;
struct RunRegionT;
}  // namespace kiln::format

namespace kiln::runtime {

/// The part of an executor that a region works with.
struct Registers {
  Queue& queue;
  std::vector<int64_t>& sizes;
  std::vector<Buffer>& buffers;
};

/// A region of a loaded model, with its back end's runner. Safe for many threads.
class Region {
 public:
  /// The artifact and the device must outlive it. `watch` may be empty, and `python` null.
  Region(const format::Artifact& artifact, size_t index, const Device& device, RegionWatcher watch,
         const PythonHost* python);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  /// Sets the registers of the step's outputs. If there is a `record`, this waits for the device and fills
  /// it.
  void run(const format::RunRegionT& step, const Registers& registers, LaunchRecord* record) const;

 private:
  Runner load(const format::Artifact& artifact, const PythonHost* python);

  const format::RegionT& region_;
  const Device& device_;
  const RegionWatcher watch_;
  const std::string description_;
  std::vector<std::shared_ptr<void>> uploaded_;
  Runner runner_;
};

}  // namespace kiln::runtime
