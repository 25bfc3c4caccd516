#pragma once

#include <string_view>
#include <vector>

namespace kiln::format {

/// "x86_64" or "aarch64".
std::string_view hostArchitecture();

/// The instruction-set extensions, by LLVM's names, that a runtime on `architecture` can check for.
/// Generated code must use no others.
std::vector<std::string_view> checkableFeatures(std::string_view architecture);

/// Whether this CPU has a feature and the operating system supports it. False for one that is not checkable.
bool hostHasFeature(std::string_view name);

}  // namespace kiln::format
