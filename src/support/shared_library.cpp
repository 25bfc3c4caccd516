#include "support/shared_library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <span>
#include <utility>

#include "support/error.h"
#include "support/padding.h"

namespace kiln {

SharedLibrary::SharedLibrary(const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    file_ = file;
    handle_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (const char* why = dlerror(); why != nullptr && failure_.empty()) failure_ = why;
  }
}

void* SharedLibrary::address(const char* symbol, bool isRequired) const {
  // A null handle would search the whole process.
  void* found = handle_ != nullptr ? dlsym(handle_, symbol) : nullptr;
  if (found == nullptr && isRequired)
    throw DeviceError("{} has no function {}, so it is too old or is another library", quote(file_), symbol);
  return found;
}

void SharedLibrary::close() {
  if (handle_ != nullptr) dlclose(std::exchange(handle_, nullptr));
}

std::string buildIdAround(const void* address) {
  Dl_info library{};
  ensure(dladdr(address, &library) != 0, "a library cannot find itself");
  const auto* base = static_cast<const uint8_t*>(library.dli_fbase);
  const auto* header = reinterpret_cast<const ElfW(Ehdr)*>(base);
  for (const auto& segment :
       std::span(reinterpret_cast<const ElfW(Phdr)*>(base + header->e_phoff), header->e_phnum)) {
    const auto aligned = [&](int64_t size) { return roundUp(size, segment.p_align == 8 ? 8 : 4); };
    for (uint64_t at = 0; segment.p_type == PT_NOTE && at < segment.p_memsz;) {
      const uint8_t* start = base + segment.p_vaddr + at;
      const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(start);
      const int64_t contents = aligned(int64_t{sizeof(*note)} + note->n_namesz);
      if (note->n_type == NT_GNU_BUILD_ID)
        return fmt::format("{:02x}", fmt::join(std::span(start + contents, note->n_descsz), ""));
      at += aligned(contents + note->n_descsz);
    }
  }
  internalError("a library was linked without a build ID");
}

}  // namespace kiln
