#include "engine/experimental/tune.h"

#include "engine/api/boundary.h"
#include "engine/api/conversions.h"
#include "engine/api/handles.h"
#include "engine/tools/tune.h"

namespace moe::api {
extern "C" {

MOE_API moe_error* moe_experimental_tune(const moe_checkpoint* checkpoint, const moe_target* target,
                                         const moe_experimental_tune_options* options,
                                         moe_buffer** json) {
  return Produce(json, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(checkpoint);
    MOE_ASSIGN_OR_RETURN(const auto given, OrDefaults("moe_experimental_tune_options", options));
    MOE_RETURN_IF_ERROR(
        CheckFlags(given.flags, MOE_EXPERIMENTAL_TRAIN | MOE_EXPERIMENTAL_RECOMPUTE));
    MOE_ASSIGN_OR_RETURN(const Fp8Recipe fp8, ToFp8Recipe(given.fp8));
    const tools::TuneRequest request{.batch = given.batch,
                                     .length = given.length,
                                     .chunk_tokens = given.chunk_tokens,
                                     .train = (given.flags & MOE_EXPERIMENTAL_TRAIN) != 0,
                                     .recompute = (given.flags & MOE_EXPERIMENTAL_RECOMPUTE) != 0,
                                     .fp8 = fp8};
    MOE_ASSIGN_OR_RETURN(const Target opened, OpenLoneTarget(target, "tuning"));
    MOE_ASSIGN_OR_RETURN(std::string text, tools::Tune(checkpoint->checkpoint, opened, request));
    return new moe_buffer(std::move(text));
  });
}

}  // extern "C"
}  // namespace moe::api
