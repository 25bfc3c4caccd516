#pragma once

#include <string>

#include "format/artifact.h"

namespace kiln::runtime {

/// Opens an artifact and checks its weights. A large one is read by up to `threads` threads of the pool,
/// where 0 means one for each available CPU.
format::Artifact openArtifact(const std::string& path, bool shareWeights, int threads);

}  // namespace kiln::runtime
