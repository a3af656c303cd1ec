/* The C interface of libengine. engine/engine.h wraps it for C++.
 *
 * Errors    A call that can fail returns a moe_error, which the caller frees, or NULL. A call that
 *           refuses its input has changed nothing. The library never aborts, exits or prints.
 * Handles   Each has a _free that accepts NULL. A handle keeps alive what it was made from, so they
 *           may be freed in any order. A call that fails to make one sets it to NULL.
 * Structs   Zero one, set struct_size to its sizeof, then set what you need: 0 and NULL mean the
 *           default. Later versions only append fields, and an older library refuses a struct
 *           that sets one of those.
 * Text      UTF-8. Paths and names end in NUL; other text comes with its length.
 * Tensors   DLPack's, dense and row-major. Those that the library hands out are read-only.
 * Ranks     With a group in its target, a model's experts are spread over the group's ranks. Every
 *           rank then makes the calls marked "Collective", in the same order; all others concern
 *           one rank alone. Such a call that fails on one rank fails on all, without delay. If
 *           that gives the peers MOE_UNAVAILABLE, as a NULL pointer or a malformed struct does, the
 *           group has been aborted. See engine/ranks.h.
 */
#ifndef ENGINE_C_API_H_
#define ENGINE_C_API_H_

#include "engine/c/base.h"
#include "engine/c/checkpoint.h"
#include "engine/c/context.h"
#include "engine/c/layer.h"
#include "engine/c/model.h"
#include "engine/c/text.h"

#endif /* ENGINE_C_API_H_ */
