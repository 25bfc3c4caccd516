#pragma once

#include <nanobind/nanobind.h>

namespace kiln::bindings {

/// Adds what tensorkiln/_quantize needs.
void bindQuantization(nanobind::module_& module);

}  // namespace kiln::bindings
