#include "driver/build_id.h"

#include "kiln/runtime.h"
#include "support/shared_library.h"

namespace kiln::driver {

std::string buildId() { return buildIdAround("compiler") + buildIdAround(kiln_version()); }

}  // namespace kiln::driver
