#pragma once

#include <fmt/core.h>

#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace kiln {

/// The base of every failure that TensorKiln reports.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message) : std::runtime_error(message) {}

  template <typename First, typename... Rest>
  Error(fmt::format_string<First, Rest...> format, First&& first, Rest&&... rest)
      : std::runtime_error(fmt::format(format, std::forward<First>(first), std::forward<Rest>(rest)...)) {}
};

/// The model is malformed or unsupported.
class ModelError : public Error {
  using Error::Error;
};

/// A tensor or an option given by the caller is wrong.
class InputError : public Error {
  using Error::Error;
};

/// An artifact cannot be read, written or run on this machine.
class ArtifactError : public Error {
  using Error::Error;
};

/// The machine cannot provide what is needed, such as memory or threads.
class DeviceError : public Error {
  using Error::Error;
};

/// A bug in TensorKiln.
class InternalError : public Error {
  using Error::Error;
};

/// Throws an InternalError that names the place.
[[noreturn]] void internalError(std::string_view what,
                                std::source_location where = std::source_location::current());

/// Checks an invariant of our own. It throws, so that a bug never takes the caller's process down.
inline void ensure(bool holds, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!holds) internalError(what, where);
}

/// Users' text in double quotes, with quotes, control characters and invalid UTF-8 escaped.
std::string quote(std::string_view text);

}  // namespace kiln
