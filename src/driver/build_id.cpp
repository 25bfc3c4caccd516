#include "driver/build_id.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <span>

#include "kiln/runtime.h"
#include "support/error.h"
#include "support/padding.h"

namespace kiln::driver {
namespace {

/// Of the library that holds an address.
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

}  // namespace

std::string buildId() { return buildIdAround("compiler") + buildIdAround(kiln_version()); }

}  // namespace kiln::driver
