#include "tune/progress_bar.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>

namespace kiln::tune {
namespace {

constexpr int kWidth = 24;
constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

ProgressBar::ProgressBar() : isShown_(isatty(STDERR_FILENO) == 1) {}

void ProgressBar::draw(double fraction, std::string_view text) const {
  if (!isShown_) return;
  const double done = std::clamp(fraction, 0.0, 1.0);
  const std::string filled(static_cast<size_t>(done * kWidth), '#');
  std::fputs(fmt::format("{}[{:.<{}}] {:3.0f}%  {}", kEraseLine, filled, kWidth, 100 * done, text).c_str(),
             stderr);
}

void ProgressBar::clear() const {
  if (isShown_) std::fputs(kEraseLine, stderr);
}

}  // namespace kiln::tune
