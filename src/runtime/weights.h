#pragma once

#include <cstddef>
#include <memory>

#include "format/artifact.h"

namespace kiln::runtime {

/// The weights as kernels read them: read-only, page-aligned and followed by kSlackBytes.
/// They are valid while both the result and the artifact live.
std::shared_ptr<const std::byte> mapWeights(const format::Artifact& artifact);

}  // namespace kiln::runtime
