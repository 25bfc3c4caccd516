#pragma once

#include <optional>
#include <string>

namespace kiln::runtime {

/// The CPUs that the calling thread can keep busy: its affinity mask, capped by the cgroup quota.
int availableCpus();

/// The tightest CPU quota, rounded up, on this process's cgroup (v1 or v2) or any above it.
/// `root` goes before every path that is read.
std::optional<int> cgroupCpuQuota(const std::string& root = "");

}  // namespace kiln::runtime
