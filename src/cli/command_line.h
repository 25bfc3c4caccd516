#pragma once

namespace kiln::cli {

/// Carries out the command, reports a failure, and returns the exit status.
/// An exception that a back end in Python raises is left to Python.
int runCommandLine(int argc, char** argv);

}  // namespace kiln::cli
