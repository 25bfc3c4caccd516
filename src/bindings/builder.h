#pragma once

#include <nanobind/nanobind.h>

#include "ir/builder.h"

// The private graph builder of tensorkiln._compiler. Its types are described in _compiler.pyi.

namespace kiln::bindings {

/// Adds sizes, values and the builder itself.
void bindBuilder(nanobind::module_& module);

/// Adds the functions of src/ops as the builder's methods.
void bindOperators(nanobind::module_& module, nanobind::class_<ir::Builder>& builder);

}  // namespace kiln::bindings
