#pragma once

#include <chrono>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::cli {

using Json = nlohmann::ordered_json;

/// Text that is not UTF-8 is replaced, and a number that is not finite becomes null.
std::string toText(const Json& json);
void printJson(const Json& json);

/// To standard error.
void printNote(const std::string& text);

/// Prints rows in aligned columns. `alignments` has a '<' or '>' for each column.
void printTable(std::string_view alignments, const std::vector<std::vector<std::string>>& rows);

/// Users' text as it is, or quoted if it holds anything that a terminal should not see.
std::string printable(std::string_view text);

/// "97.5 MB"
std::string formatBytes(uint64_t bytes);

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// The value below which `fraction` of them lie. There must be at least one.
double quantile(std::vector<double> values, double fraction);

}  // namespace kiln::cli
