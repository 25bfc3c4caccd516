#pragma once

#include <nanobind/nanobind.h>

#include <map>
#include <memory>
#include <string>

#include "bindings/convert.h"
#include "runtime/backends/runner.h"

// Lets back ends that are written in Python take part. The other side is tensorkiln/_backends.

namespace kiln::bindings {

runtime::Runner loadPythonRunner(const runtime::StoredRegion& stored);

/// A reference that may be copied and dropped without the GIL.
inline std::shared_ptr<nb::object> keep(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* kept) {
            if (!nb::is_alive()) return;  // Python has ended, and has taken its objects with it.
            const nb::gil_scoped_acquire gil;
            delete kept;
          }};
}

inline nb::dict toDictionary(const std::map<std::string, std::string>& options) {
  nb::dict dictionary;
  for (const auto& [name, value] : options) dictionary[toPython(name)] = toPython(value);
  return dictionary;
}

}  // namespace kiln::bindings
