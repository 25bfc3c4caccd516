#include "runtime/gpu/driver_library.h"

#include <atomic>
#include <mutex>

#include "support/error.h"
#include "support/threads.h"

namespace kiln::runtime {
namespace {

constinit std::atomic<bool> forked = false;

}  // namespace

SharedLibrary openDriver(const char* file, const char* missing) {
  SharedLibrary library({file});
  if (!library) throw DeviceError("{} ({})", missing, library.failure());
  static std::once_flag watching;
  std::call_once(watching, [] { aroundFork(nullptr, nullptr, [] { forked = true; }); });
  return library;
}

bool isForkedFromGpuUser() { return forked; }

void refuseAfterFork() {
  if (!forked) return;
  throw DeviceError(
      "a GPU cannot be used in a process forked from one that has used it\n"
      "  hint: start workers with multiprocessing's \"spawn\" method, or fork before the first use");
}

}  // namespace kiln::runtime
