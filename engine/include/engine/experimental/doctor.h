/* UNSTABLE, as engine/experimental/c_api.h is: the calls behind `engine doctor`. */
#ifndef ENGINE_EXPERIMENTAL_DOCTOR_H_
#define ENGINE_EXPERIMENTAL_DOCTOR_H_

#include "engine/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Probes every kernel variant anew, on the target's device or with "auto" on all, and caches the
 * verdicts. Gives `build`, `libraries`, `missing_devices` and `devices`, each with its `variants`.
 */
MOE_API moe_error* moe_experimental_doctor(const moe_target* target, moe_buffer** json);

/* All that the program of ENGINE_PROBE_PROGRAM does when its argument is "probe". It serves its
 * parent on descriptor 3 until that has gone, and may end the process. */
MOE_API moe_error* moe_experimental_serve_probes(void);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_EXPERIMENTAL_DOCTOR_H_ */
