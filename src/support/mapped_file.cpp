#include "support/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "support/descriptor.h"
#include "support/error.h"

namespace kiln {
namespace {

[[noreturn]] void cannotRead(const std::string& path, std::string_view cause) {
  throw InputError("cannot read {}: {}", quote(path), cause);
}

Descriptor openForReading(const std::string& path) {
  if (path.find('\0') != std::string::npos) cannotRead(path, "the path holds a null character");
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) cannotRead(path, lastSystemError());
  return file;
}

size_t sizeOfRegularFile(const Descriptor& file, const std::string& path) {
  struct stat status{};
  if (fstat(file.number(), &status) != 0) cannotRead(path, lastSystemError());
  if (S_ISDIR(status.st_mode)) cannotRead(path, "it is a directory");
  if (!S_ISREG(status.st_mode)) cannotRead(path, "it is not a regular file");
  return status.st_size;
}

std::span<std::byte> mapPages(size_t size, int protection, int flags, int file, const std::string& path) {
  if (size == 0) return {};
  void* start = mmap(nullptr, size, protection, MAP_PRIVATE | flags, file, 0);
  if (start == MAP_FAILED && errno == ENOMEM) throw DeviceError("out of memory: cannot map {} bytes", size);
  if (start == MAP_FAILED) cannotRead(path, lastSystemError());
  return {static_cast<std::byte*>(start), size};
}

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  return map(openForReading(path), path);
}

std::shared_ptr<const MappedFile> MappedFile::copy(const std::string& path) {
  const Descriptor file = openForReading(path);
  auto copied = std::make_shared<MappedFile>();
  copied->bytes_ = mapPages(sizeOfRegularFile(file, path), PROT_READ | PROT_WRITE, MAP_ANONYMOUS, -1, path);
  for (std::span<std::byte> rest = copied->bytes_; !rest.empty();) {
    const ssize_t count = ::read(file.number(), rest.data(), rest.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) cannotRead(path, count == 0 ? "it shrank while it was read" : lastSystemError());
    rest = rest.subspan(count);
  }
  return copied;
}

std::shared_ptr<const MappedFile> MappedFile::map(const Descriptor& file, const std::string& path) {
  auto mapped = std::make_shared<MappedFile>();
  mapped->bytes_ = mapPages(sizeOfRegularFile(file, path), PROT_READ, 0, file.number(), path);
  return mapped;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace kiln
