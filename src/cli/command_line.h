#pragma once

namespace kiln::cli {

class PythonHost;

/// Carries out the command, reports a failure, and returns the exit status. `python` may be null.
/// An exception that a back end in Python raises is left to Python.
int runCommandLine(int argc, char** argv, const PythonHost* python);

}  // namespace kiln::cli
