#pragma once

#include <map>
#include <set>
#include <string>

namespace kiln::tune {

/// A candidate for each key of a decision.
using Picks = std::map<std::string, std::string>;

/// What tuning has found on one kind of machine. Keys describe work by its shapes, so models can share them.
struct Records {
  /// The target's CPU, by LLVM's name.
  std::string cpu;
  int threads = 0;
  /// The candidates that beat the cost model's.
  Picks chosen;
  /// The candidates that need no more measuring.
  std::map<std::string, std::set<std::string>> tried;
};

/// Throws InputError if the file is missing, malformed or of another version.
Records readRecords(const std::string& path);

/// Atomic.
void writeRecords(const std::string& path, const Records& records);

}  // namespace kiln::tune
