#pragma once

#include <string>
#include <vector>

namespace kiln {

/// A library that is opened at run time. Its symbols are not offered to others. It stays loaded unless
/// close() is called, since few libraries can be unloaded safely.
class SharedLibrary {
 public:
  /// Opens the first of `files` that loads, and is false if none does. A name without a folder is looked for
  /// wherever the system keeps libraries.
  explicit SharedLibrary(const std::vector<std::string>& files);

  explicit operator bool() const { return handle_ != nullptr; }
  /// Why the first file did not load.
  const std::string& failure() const { return failure_; }

  /// Null if it has no such function.
  template <typename Pointer>
  Pointer tryFind(const char* symbol) const {
    return reinterpret_cast<Pointer>(address(symbol, /*isRequired=*/false));
  }
  /// Throws DeviceError if it has no such function.
  template <typename Pointer>
  Pointer find(const char* symbol) const {
    return reinterpret_cast<Pointer>(address(symbol, /*isRequired=*/true));
  }

  void close();

 private:
  void* address(const char* symbol, bool isRequired) const;

  void* handle_ = nullptr;
  std::string file_;
  std::string failure_;
};

/// The linker's hash of the loaded library that holds an address.
std::string buildIdAround(const void* address);

}  // namespace kiln
