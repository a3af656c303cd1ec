#pragma once

namespace moe {

// IEEE binary16. On Arm, GCC's C++ has no _Float16 before version 13.
#if defined(__aarch64__)
using Float16 = __fp16;
#else
using Float16 = _Float16;
#endif

}  // namespace moe
