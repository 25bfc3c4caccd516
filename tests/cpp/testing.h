#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include "support/error.h"

namespace kiln::test {

/// Matches a function that throws `ErrorType` with `text` in its message.
template <typename ErrorType>
auto fails(const std::string& text) {
  return testing::ThrowsMessage<ErrorType>(testing::HasSubstr(text));
}

/// A new folder that is deleted with all it holds.
class TemporaryFolder {
 public:
  TemporaryFolder() { ensure(mkdtemp(path_.data()) != nullptr, "cannot make a temporary folder"); }
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  int64_t entryCount() const { return std::distance(std::filesystem::directory_iterator(path_), {}); }

  /// Makes the folders on the way too, and returns the file's path.
  std::string write(const std::string& name, const std::string& contents) const {
    const std::filesystem::path file = *this / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << contents;
    return file;
  }

 private:
  std::string path_ = testing::TempDir() + "kiln-XXXXXX";
};

inline std::string readFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace kiln::test
