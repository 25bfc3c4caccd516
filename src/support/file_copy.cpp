#include "support/file_copy.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "support/error.h"
#include "support/input_file.h"
#include "support/progress.h"

namespace kiln {
namespace {

constexpr uint64_t kCopyPiece = kHugePageBytes;

constinit std::atomic<uint64_t> allCopiesInMemory = 0;

uint64_t piecesUpTo(uint64_t offset) { return (offset + kCopyPiece - 1) / kCopyPiece; }

/// `fallback` if the file system cannot tell.
uint64_t seek(const InputFile& file, uint64_t from, int what, uint64_t fallback) {
  const off_t found = lseek(file.descriptor().number(), static_cast<off_t>(from), what);
  if (found >= 0) return found;
  return errno == ENXIO ? file.size() : fallback;
}

Descriptor openTemporaryFile(uint64_t size) {
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size) return Descriptor();
  const char* chosen = std::getenv("TMPDIR");
  // /tmp is often memory.
  const char* folder = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
  return Descriptor(open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR));
}

}  // namespace

FileCopy::FileCopy(std::string path, uint64_t mostBytesInMemory)
    : path_(std::move(path)), mostBytesInMemory_(mostBytesInMemory) {
  const InputFile file(path_);
  opened_ = file.status();
  contents_ = FileBytes::allocate(file.size());
  isFetched_.resize(piecesUpTo(file.size()));
}

FileCopy::~FileCopy() { allCopiesInMemory -= bytesInMemory_; }

std::span<const std::byte> FileCopy::fetch(uint64_t offset, uint64_t count) {
  const auto start = isFetched_.begin();
  const auto last = start + static_cast<ptrdiff_t>(piecesUpTo(offset + count));
  auto first = start + static_cast<ptrdiff_t>(offset / kCopyPiece);
  while ((first = std::find(first, last, false)) != last) {
    const auto end = std::find(first, last, true);
    const InputFile file(path_);
    file.checkUnchangedSince(opened_);
    copyData(file, (first - start) * kCopyPiece, std::min((end - start) * kCopyPiece, size()));
    file.checkUnchangedSince(opened_);
    std::fill(first, end, true);
  }
  return contents_->bytes().subspan(offset, count);
}

/// Passes over the holes of a sparse file.
void FileCopy::copyData(const InputFile& file, uint64_t begin, uint64_t end) {
  while (begin < end) {
    const uint64_t data = seek(file, begin, SEEK_DATA, begin);
    if (data >= end) return;
    begin = data - data % kCopyPiece;
    const uint64_t hole = std::max(seek(file, data, SEEK_HOLE, end), data + 1);
    const uint64_t stop = std::min(piecesUpTo(hole) * kCopyPiece, end);
    const bool fits = allCopiesInMemory + (stop - begin) <= mostBytesInMemory_;
    if (fits || !copyToDisk(file, begin, stop)) copyToMemory(file, begin, stop);
    begin = stop;
  }
}

void FileCopy::copyToMemory(const InputFile& file, uint64_t begin, uint64_t end) {
  allCopiesInMemory += end - begin;
  bytesInMemory_ += end - begin;
  for (uint64_t at = begin; at < end; at += kCopyPiece) {
    checkpoint();
    const std::span piece = contents_->mutableBytes().subspan(at, std::min(kCopyPiece, end - at));
    pages_.populate(piece);
    file.read(at, piece);
  }
}

bool FileCopy::copyToDisk(const InputFile& file, uint64_t begin, uint64_t end) {
  const Descriptor copy = openTemporaryFile(end - begin);
  if (!copy) return false;
  for (auto at = static_cast<off_t>(begin); static_cast<uint64_t>(at) < end;) {
    checkpoint();
    if (sendfile(copy.number(), file.descriptor().number(), &at, std::min(kCopyPiece, end - at)) <= 0)
      return false;
  }
  std::byte* place = contents_->mutableBytes().data() + begin;
  if (mmap(place, end - begin, PROT_READ, MAP_PRIVATE | MAP_FIXED, copy.number(), 0) == MAP_FAILED)
    throw DeviceError("out of memory: cannot map {} bytes", end - begin);
  return true;
}

}  // namespace kiln
