#include "agent/gpu/zero_pages.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <span>
#include <vector>

#include "absl/log/check.h"

namespace fleettune {
namespace {

int ReleaseIfOf(dl_phdr_info* object, size_t /*size*/, void* library) {
  if (object->dlpi_addr != static_cast<link_map*>(library)->l_addr) return 0;
  const uintptr_t page_bytes = getpagesize();
  const std::vector<char> zeros(page_bytes);
  for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD) continue;
    // A page with any of the file's bytes would come back as the file has it.
    const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
    const uintptr_t first = (start + segment.p_filesz + page_bytes - 1) / page_bytes * page_bytes;
    for (uintptr_t at = first; at + page_bytes <= start + segment.p_memsz; at += page_bytes) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): The loader gives addresses as numbers.
      void* page = reinterpret_cast<void*>(at);
      if (std::memcmp(page, zeros.data(), page_bytes) == 0) {
        madvise(page, page_bytes, MADV_DONTNEED);
      }
    }
  }
  return 1;
}

}  // namespace

void ReleaseZeroPages(void* library) {
  link_map* map = nullptr;
  CHECK_EQ(dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)), 0);
  dl_iterate_phdr(ReleaseIfOf, map);
}

}  // namespace fleettune
