#pragma once

#include <optional>
#include <string>

namespace kiln {

/// While it lives, no AtomicFile in the process replaces a file that has been added, by whatever name or
/// link. It is for a command's sources, so there is one at a time.
class ProtectedFiles {
 public:
  ProtectedFiles();
  ProtectedFiles(const ProtectedFiles&) = delete;
  ProtectedFiles& operator=(const ProtectedFiles&) = delete;
  ~ProtectedFiles();

  /// Does nothing if none lives, or if there is no such file.
  static void add(const std::string& path);
  /// The path under which the same file was added.
  static std::optional<std::string> find(const std::string& path);
};

}  // namespace kiln
