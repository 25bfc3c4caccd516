#pragma once

#include <csignal>
#include <vector>

#include "support/progress.h"

namespace kiln {

/// While it lives, SIGINT, SIGTERM and SIGHUP stop the work at its next checkpoint, so that temporary files
/// and the progress bar are removed. The signal ends the process when this is destroyed, or after a second.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

 private:
  Interruptible interruptible_;
  std::vector<int> handled_;
};

/// Threads started while this lives leave the host program's signals to its own threads.
class BlockedSignals {
 public:
  BlockedSignals();
  ~BlockedSignals();

 private:
  sigset_t saved_{};
};

/// Makes passing the limit on file size an ordinary error, for the whole process.
void ignoreFileSizeSignal();

}  // namespace kiln
