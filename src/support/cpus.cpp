#include "support/cpus.h"

#include <sched.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <limits>
#include <set>
#include <sstream>
#include <vector>

#include "support/descriptor.h"
#include "support/error.h"

namespace kiln {
namespace {

constexpr int kUnlimited = std::numeric_limits<int>::max();

std::vector<std::string> split(std::istream&& text, char separator) {
  std::vector<std::string> pieces;
  for (std::string piece; std::getline(text, piece, separator);) pieces.push_back(piece);
  return pieces;
}

std::vector<std::string> readLines(const std::string& path) { return split(std::ifstream(path), '\n'); }

bool listsCpu(const std::string& names) { return ("," + names + ",").find(",cpu,") != std::string::npos; }

/// No quota is written "max" in v2 and -1 in v1.
int quotaOfGroup(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kUnlimited;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, kUnlimited));
}

/// `mountedGroup` is the group that appears at `mountPoint`: in a container, the container's own.
int quotaAlongPath(const std::string& mountPoint, const std::string& mountedGroup, std::string group) {
  if (mountedGroup != "/") group = group.starts_with(mountedGroup) ? group.substr(mountedGroup.size()) : "";
  int quota = quotaOfGroup(mountPoint);
  for (; group.size() > 1 && group.front() == '/'; group.resize(group.rfind('/'))) {
    quota = std::min(quota, quotaOfGroup(mountPoint + group));
  }
  return quota;
}

/// Lines read "4:cpu,cpuacct:/path" in v1 and "0::/path" in v2.
std::string ownGroup(const std::string& root, bool isV2) {
  for (const std::string& line : readLines(root + "/proc/self/cgroup")) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (isV2 ? controllers.empty() : listsCpu(controllers)) return line.substr(second + 1);
  }
  return "/";
}

std::vector<int> allowedCpus() {
  std::array<cpu_set_t, 8> mask{};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return {0};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < std::ssize(mask) * CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

/// A load asks several times in a row. Later ones read it again, since a container's limit can be changed.
int recentQuota() {
  using Clock = std::chrono::steady_clock;
  constexpr auto kShelfLife = std::chrono::milliseconds(10);
  thread_local Clock::time_point expiry;
  thread_local int quota = kUnlimited;
  if (Clock::now() >= expiry) {
    quota = cgroupCpuQuota().value_or(kUnlimited);
    expiry = Clock::now() + kShelfLife;
  }
  return quota;
}

/// That takes a file for each CPU, so the answer is kept while the mask stays the same.
int allowedCores() {
  thread_local std::vector<int> counted;
  thread_local int cores = 0;
  if (std::vector<int> cpus = allowedCpus(); cpus != counted) {
    cores = countCores(cpus);
    counted = std::move(cpus);
  }
  return cores;
}

}  // namespace

std::optional<int> cgroupCpuQuota(const std::string& root) {
  int quota = kUnlimited;
  // Lines read "id parent device mounted-group mount-point options... - type source controllers".
  for (const std::string& line : readLines(root + "/proc/self/mountinfo")) {
    if (line.find(" - cgroup") == std::string::npos) continue;
    const std::vector<std::string> fields = split(std::istringstream(line), ' ');
    const bool isV2 = line.find(" - cgroup2 ") != std::string::npos;
    if (fields.size() < 5 || !(isV2 || listsCpu(fields.back()))) continue;
    quota = std::min(quota, quotaAlongPath(root + fields[4], fields[3], ownGroup(root, isV2)));
  }
  return quota == kUnlimited ? std::nullopt : std::optional(quota);
}

int availableCpus() { return std::min<int>(allowedCpus().size(), recentQuota()); }

int countCores(const std::vector<int>& cpus, const std::string& root) {
  std::set<int> cores;
  for (const int cpu : cpus) {
    // The list starts with the lowest CPU of the core.
    int lowest = 0;
    std::ifstream list(
        fmt::format("{}/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", root, cpu));
    cores.insert(list >> lowest ? lowest : cpu);
  }
  return static_cast<int>(cores.size());
}

int defaultThreads() {
  constexpr int kFewestCoresToStandAlone = 4;
  const int cores = allowedCores();
  return cores < kFewestCoresToStandAlone ? availableCpus() : std::min(cores, availableCpus());
}

int currentCpu() { return sched_getcpu(); }

int64_t cacheBytes(int level) {
  return sysconf(
      std::array{_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE}.at(level - 1));
}

uint64_t hardwareCapabilities(int word) { return getauxval(word == 0 ? AT_HWCAP : AT_HWCAP2); }

void askForTileRegisters() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) != 0) {
    throw DeviceError(
        "Linux does not let this process use AMX: {}\n"
        "  hint: that takes Linux 5.16, and signal stacks with room for the tile registers",
        lastSystemError());
  }
#endif
}

}  // namespace kiln
