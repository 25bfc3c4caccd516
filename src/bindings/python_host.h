#pragma once

#include "bindings/convert.h"
#include "cli/python_host.h"

// Every call from the compiler and the command into the Python package.

namespace kiln::bindings {

/// Its functions take the GIL themselves.
const cli::PythonHost* pythonHost();

/// The Python function gives the outputs, or the reason why it cannot. It may be called without the GIL.
frontend::UnknownConverter converterFor(nb::handle given);

/// Adds `partition` and the command.
void bindHosted(nb::module_& module);

}  // namespace kiln::bindings
