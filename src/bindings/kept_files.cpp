#include "bindings/kept_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "bindings/convert.h"

namespace kiln::bindings {
namespace {

constexpr off_t kLargestCopiedFile = 32 << 20;

struct WatchedFile {
  std::weak_ptr<const MappedFile> file;
  std::string path;
  struct stat opened;

  /// A file that was deleted, or renamed over, keeps its old bytes for those who have it mapped.
  bool isOverwritten() const {
    struct stat now{};
    if (stat(path.c_str(), &now) != 0 || now.st_dev != opened.st_dev || now.st_ino != opened.st_ino)
      return false;
    return now.st_size != opened.st_size || now.st_mtim.tv_sec != opened.st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != opened.st_mtim.tv_nsec;
  }
};

/// Guarded by the GIL.
std::vector<WatchedFile>& watchedFiles() {
  static std::vector<WatchedFile> files;
  std::erase_if(files, [](const WatchedFile& watched) { return watched.file.expired(); });
  return files;
}

bool hasConstantIn(const ir::Module& module, std::span<const std::byte> bytes) {
  bool found = false;
  const auto look = [&](const ir::Value& value) {
    const std::byte* data = value->constant ? value->constant->data() : nullptr;
    found =
        found || (std::less_equal()(bytes.data(), data) && std::less()(data, bytes.data() + bytes.size()));
  };
  ir::forEachNode(module, [&](const ir::Node& node) { ir::forEachUse(node, look); });
  std::ranges::for_each(module.main.results, look);
  for (const auto& [name, function] : module.functions) std::ranges::for_each(function.body.results, look);
  return found;
}

}  // namespace

std::shared_ptr<const MappedFile> openToKeep(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || status.st_size <= kLargestCopiedFile) return MappedFile::copy(path);
  auto file = MappedFile::open(path);
  std::error_code noFolder;
  const nb::gil_scoped_acquire gil;
  watchedFiles().push_back({file, std::filesystem::absolute(path, noFolder), status});
  return file;
}

void checkKeptFiles(const ir::Module& module) {
  for (const WatchedFile& watched : watchedFiles()) {
    const auto file = watched.file.lock();
    if (!file || !watched.isOverwritten() || !hasConstantIn(module, file->bytes())) continue;
    throw InputError(
        "{} has changed since this module was imported, and the module's weights lie in it\n"
        "  hint: import it again. To keep both models, delete the file before saving the new one",
        quote(watched.path));
  }
}

}  // namespace kiln::bindings
