#include "support/protected_files.h"

#include <sys/stat.h>

#include <atomic>
#include <map>
#include <mutex>
#include <utility>

namespace kiln {
namespace {

using FileIdentity = std::pair<dev_t, ino_t>;

struct Protection {
  /// Looked at first, so that a library's caller, who may fork, never takes the lock.
  std::atomic<bool> isOn = false;
  std::mutex lock;
  std::map<FileIdentity, std::string> paths;
};

Protection& protection() {
  static Protection& only = *new Protection;
  return only;
}

std::optional<FileIdentity> identityOf(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileIdentity(status.st_dev, status.st_ino);
}

}  // namespace

ProtectedFiles::ProtectedFiles() { protection().isOn = true; }

ProtectedFiles::~ProtectedFiles() {
  const std::scoped_lock lock(protection().lock);
  protection().isOn = false;
  protection().paths.clear();
}

void ProtectedFiles::add(const std::string& path) {
  if (!protection().isOn) return;
  const std::scoped_lock lock(protection().lock);
  if (const auto identity = identityOf(path)) protection().paths.emplace(*identity, path);
}

std::optional<std::string> ProtectedFiles::find(const std::string& path) {
  if (!protection().isOn) return std::nullopt;
  const std::scoped_lock lock(protection().lock);
  const auto identity = identityOf(path);
  if (!identity || !protection().paths.contains(*identity)) return std::nullopt;
  return protection().paths.at(*identity);
}

}  // namespace kiln
