#include "support/atomic_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>

#include "support/error.h"
#include "support/progress.h"
#include "support/protected_files.h"

namespace kiln {
namespace {

constexpr mode_t kReadWriteForAll = 0666;
constexpr int kMostLinks = 40;
/// The disk is given this much at a time while the rest is still being made, so little is left for commit().
constexpr size_t kBytesSentAtOnce = size_t{8} << 20;

/// With its closing slash.
std::string folderOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

std::string temporaryPathBeside(const std::string& path) {
  std::random_device random;
  return fmt::format("{}.kiln-{:08x}{:08x}", folderOf(path), random(), random());
}

/// Where a link that leads to no file yet would have it. Any other path is returned as it is.
std::string endOfLinks(std::string path) {
  std::array<char, PATH_MAX> target{};
  for (int links = 0; links < kMostLinks; ++links) {
    const ssize_t size = readlink(path.c_str(), target.data(), target.size());
    if (size <= 0) break;
    path = (target[0] == '/' ? "" : folderOf(path)) + std::string(target.data(), size);
  }
  return path;
}

std::string procPath(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", file.number()); }

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  if (path_.empty()) {
    file_ = Descriptor(memfd_create("kiln", MFD_CLOEXEC));
  } else {
    destination_ = resolveDestination();
    openBesideDestination();
  }
  if (!file_) fail(lastSystemError());
}

AtomicFile::~AtomicFile() {
  if (!temporaryPath_.empty()) unlink(temporaryPath_.c_str());
}

void AtomicFile::fail(std::string_view cause) const {
  throw InputError("cannot write {}: {}", path_.empty() ? "a file in memory" : quote(path_), cause);
}

std::string AtomicFile::resolveDestination() const {
  if (path_.find('\0') != std::string::npos) fail("the path holds a null character");
  struct stat status{};
  if (stat(path_.c_str(), &status) != 0) {
    if (errno == ELOOP) fail(lastSystemError());
    return endOfLinks(path_);
  }
  if (S_ISDIR(status.st_mode)) fail("it is a directory");
  if (!S_ISREG(status.st_mode)) fail("it is not a regular file");
  if (const auto source = ProtectedFiles::find(path_))
    fail(fmt::format("it would replace {}", quote(*source)));
  const std::unique_ptr<char, decltype(&std::free)> resolved(realpath(path_.c_str(), nullptr), std::free);
  if (!resolved) fail(lastSystemError());
  return resolved.get();
}

void AtomicFile::openBesideDestination() {
  // A file without a name vanishes even if the process is killed, but not every file system has them.
  file_ = Descriptor(open(folderOf(destination_).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, kReadWriteForAll));
  if (file_ && access(procPath(file_).c_str(), F_OK) == 0) return;
  temporaryPath_ = temporaryPathBeside(destination_);
  file_ = Descriptor(open(temporaryPath_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, kReadWriteForAll));
}

void AtomicFile::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file_.number(), bytes.data(), std::min(bytes.size(), kBytesSentAtOnce));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail(lastSystemError());
    bytes = bytes.subspan(written);
    size_ += written;
    if (path_.empty() || size_ - sentSize_ < kBytesSentAtOnce) continue;
    sync_file_range(file_.number(), static_cast<off_t>(sentSize_), 0, SYNC_FILE_RANGE_WRITE);
    sentSize_ = size_;
    checkpoint();
  }
}

void AtomicFile::flush(const Descriptor& file) const {
  while (fsync(file.number()) != 0) {
    if (errno == EINVAL || errno == ENOTSUP) return;  // This file system has no such thing.
    if (errno != EINTR) fail(lastSystemError());
  }
}

void AtomicFile::commit() {
  if (path_.empty()) return;
  // A private file stays private. Some file systems have no permissions to set.
  if (struct stat old{}; stat(destination_.c_str(), &old) == 0)
    fchmod(file_.number(), old.st_mode & ACCESSPERMS);
  flush(file_);
  // A network file system may report a full disk only when a descriptor is closed.
  const int copy = fcntl(file_.number(), F_DUPFD_CLOEXEC, 0);
  if (copy < 0 || close(copy) != 0) fail(lastSystemError());
  checkpoint();
  if (temporaryPath_.empty()) {
    temporaryPath_ = temporaryPathBeside(destination_);
    if (linkat(AT_FDCWD, procPath(file_).c_str(), AT_FDCWD, temporaryPath_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      fail(lastSystemError());
    }
    // Some file systems record the count of links with the file, and not with the folder.
    flush(file_);
  }
  if (std::rename(temporaryPath_.c_str(), destination_.c_str()) != 0) fail(lastSystemError());
  temporaryPath_.clear();
  // One may be allowed to write to a folder and not to open it.
  const Descriptor folder(open(folderOf(destination_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder) flush(folder);
}

void writeFileAtomically(const std::string& path, std::span<const std::byte> bytes) {
  if (path.empty()) throw InputError("cannot write a file: the path is empty");
  AtomicFile file(path);
  file.append(bytes);
  file.commit();
}

void writeFileAtomically(const std::string& path, std::string_view text) {
  writeFileAtomically(path, std::as_bytes(std::span(text)));
}

}  // namespace kiln
