#pragma once

#include <cstdint>

namespace kiln::format {

/// A kernel may read, but not use, this many bytes past the end of any buffer except a model's input.
constexpr int64_t kSlackBytes = 256;

/// A generated kernel. It runs tasks [firstTask, endTask), which are independent of one another, so
/// the result does not depend on how they are shared out. Neighbouring tasks touch neighbouring data.
///
/// `scratch` is private to the calling thread, uninitialised and aligned to 64 bytes.
/// Returns 0, or 1 + the position of a fault in the launch's list.
using KernelFunction = int32_t (*)(void* const* buffers, const int64_t* sizes, int64_t firstTask,
                                   int64_t endTask, void* scratch);

}  // namespace kiln::format
