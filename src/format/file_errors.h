#pragma once

#include "support/error.h"

namespace kiln::format {

/// Calls `action`, and reports a file that it cannot read or write as an ArtifactError.
template <typename Action>
auto withArtifactErrors(const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    throw ArtifactError(error.what());
  }
}

}  // namespace kiln::format
