/* UNSTABLE, as engine/experimental/c_api.h is. */
#ifndef ENGINE_EXPERIMENTAL_GEMM_H_
#define ENGINE_EXPERIMENTAL_GEMM_H_

#include "engine/gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Times moe_gemm_run on random matrices, with each ragged size's total shared evenly among the
 * groups: `us`, `flops`, `variant`, `device` and `device_name`. */
MOE_API moe_error* moe_experimental_gemm_bench(const moe_gemm_options* options,
                                               const moe_target* target, moe_buffer** json);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_EXPERIMENTAL_GEMM_H_ */
