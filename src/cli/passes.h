#pragma once

#include "cli/commands.h"
#include "cli/report.h"
#include "driver/pipeline.h"

namespace kiln::cli {

/// Reads a model with the values of --shape, which may name inputs and variable sizes.
ir::Module loadModel(const std::string& path, const std::vector<std::string>& shapes,
                     const PythonHost* python);

/// Also gives it the pairs of --state, and quantises and partitions it.
ir::Module loadModel(const BuildArguments& arguments, const std::vector<std::string>& state = {});

/// The items of options that may be repeated, each with commas between its items.
std::vector<std::string> itemsOf(const std::vector<std::string>& lists);

/// Shows on standard error what the arguments ask to see after each pass, and adds each pass to `report`.
driver::Instrument watchPasses(const PassArguments& arguments, Json& report);

}  // namespace kiln::cli
