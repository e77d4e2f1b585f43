// NVML clears some 13 MiB of its static tables when it starts, and uses next to none of them.
#pragma once

namespace fleettune {

// Frees the pages of a loaded library's zero-initialised data that hold only zeros. They read the
// same afterwards. Nothing may write to that data meanwhile.
void ReleaseZeroPages(void* library);

}  // namespace fleettune
