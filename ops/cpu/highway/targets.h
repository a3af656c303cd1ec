#pragma once

// The instruction sets that the vector routines are compiled for. It comes before Highway's
// headers.
//
// Tiles are arrays of vectors, which rules out those of unknown length; Arm uses NEON instead. The
// x86 targets left out would add nothing to their neighbours.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | HWY_SSSE3)

// AVX-512 with VNNI, which Highway leaves out unless asked.
#define HWY_WANT_AVX3_DL
