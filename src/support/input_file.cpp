#include "support/input_file.h"

#include <fcntl.h>

#include <algorithm>
#include <tuple>

#include "support/error.h"

namespace kiln {
namespace {

constexpr std::string_view kChanged = "it changed while it was being read";
constexpr uint64_t kSampleOfStart = uint64_t{64} << 10;
constexpr uint64_t kSampleOfEnd = uint64_t{4} << 20;

auto versionOf(const struct stat& status) {
  return std::tuple(status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec,
                    status.st_mtim.tv_nsec);
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  if (path_.find('\0') != std::string::npos) fail("the path holds a null character");
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  file_ = Descriptor(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file_ || fstat(file_.number(), &status_) != 0) fail(lastSystemError());
  if (S_ISDIR(status_.st_mode)) fail("it is a directory");
  if (!S_ISREG(status_.st_mode)) fail("it is not a regular file");
}

void InputFile::fail(std::string_view cause) const {
  throw InputError("cannot read {}: {}", quote(path_), cause);
}

void InputFile::read(uint64_t offset, std::span<std::byte> destination) const {
  while (!destination.empty()) {
    const ssize_t count =
        pread(file_.number(), destination.data(), destination.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(lastSystemError());
    if (count == 0) fail(kChanged);
    destination = destination.subspan(count);
    offset += count;
  }
}

std::string InputFile::sample() const {
  const uint64_t start = std::min(size(), kSampleOfStart);
  const uint64_t end = std::min(size() - start, kSampleOfEnd);
  std::string text(start + end, '\0');
  const std::span bytes = std::as_writable_bytes(std::span(text));
  read(0, bytes.first(start));
  read(size() - end, bytes.last(end));
  return text;
}

void InputFile::checkUnchangedSince(const struct stat& earlier) const {
  struct stat now{};
  if (fstat(file_.number(), &now) != 0) fail(lastSystemError());
  if (versionOf(now) != versionOf(earlier)) fail(kChanged);
}

}  // namespace kiln
