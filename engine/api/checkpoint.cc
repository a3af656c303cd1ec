#include "engine/api/boundary.h"
#include "engine/api/conversions.h"
#include "engine/api/handles.h"
#include "engine/tools/footprint.h"
#include "serialization/hub/companions.h"
#include "serialization/hub/export.h"
#include "serialization/hub/new_model.h"
#include "serialization/moe_reader.h"
#include "serialization/moe_writer.h"
#include "serialization/open.h"
#include "serialization/quantisation.h"

namespace moe::api {
extern "C" {

MOE_API moe_error* moe_checkpoint_open(const char* path, moe_checkpoint** checkpoint) {
  return Produce(checkpoint, [&]() -> StatusOr<moe_checkpoint*> {
    MOE_REQUIRE_POINTER(path);
    MOE_ASSIGN_OR_RETURN(Checkpoint opened, OpenCheckpoint(path));
    return new moe_checkpoint(std::move(opened));
  });
}

MOE_API moe_error* moe_checkpoint_from_config(const char* path, uint64_t seed,
                                              moe_checkpoint** checkpoint) {
  return Produce(checkpoint, [&]() -> StatusOr<moe_checkpoint*> {
    MOE_REQUIRE_POINTER(path);
    MOE_ASSIGN_OR_RETURN(Checkpoint drawn, hub::NewModel(path, seed));
    return new moe_checkpoint(std::move(drawn));
  });
}

MOE_API moe_error* moe_checkpoint_get_info(const moe_checkpoint* checkpoint,
                                           moe_checkpoint_info* info) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(checkpoint);
    const tools::StoredSize stored = tools::StoredSizeOf(*checkpoint->checkpoint);
    const LanguageInfo& language = checkpoint->language;
    return FillStruct("moe_checkpoint_info", info,
                      {.family = checkpoint->family.c_str(),
                       .parameters = stored.parameters,
                       .stored_bytes = stored.bytes,
                       .vocabulary = language.vocabulary,
                       .context_length = language.context_length,
                       .moe_layers = language.moe_layers,
                       .experts = language.experts,
                       .top_k = language.top_k,
                       .stop_tokens = checkpoint->stop_tokens.data(),
                       .stop_token_count = checkpoint->stop_tokens.size()});
  });
}

MOE_API moe_error* moe_checkpoint_quantise(const moe_checkpoint* checkpoint, const char* scheme,
                                           moe_progress_callback progress, void* user,
                                           moe_checkpoint** quantised) {
  return Produce(quantised, [&]() -> StatusOr<moe_checkpoint*> {
    MOE_REQUIRE_POINTER(checkpoint);
    MOE_REQUIRE_POINTER(scheme);
    MOE_ASSIGN_OR_RETURN(Checkpoint made, QuantiseExperts(*checkpoint->checkpoint, scheme,
                                                          ToProgress(progress, user)));
    return new moe_checkpoint(std::move(made));
  });
}

MOE_API moe_error* moe_checkpoint_save(const moe_checkpoint* checkpoint, const char* path,
                                       moe_progress_callback progress, void* user) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(checkpoint);
    MOE_REQUIRE_POINTER(path);
    MOE_RETURN_IF_ERROR(hub::CheckTokenizerFiles(*checkpoint->checkpoint));
    return WriteMoe(*checkpoint->checkpoint, path, ToProgress(progress, user));
  });
}

MOE_API moe_error* moe_checkpoint_export(const moe_checkpoint* checkpoint, const char* folder,
                                         uint32_t flags, moe_progress_callback progress,
                                         void* user) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(checkpoint);
    MOE_REQUIRE_POINTER(folder);
    constexpr uint32_t kTypes = MOE_EXPORT_BF16 | MOE_EXPORT_F32;
    MOE_RETURN_IF_ERROR(CheckFlags(flags, kTypes));
    MOE_REQUIRE(flags != kTypes, "flags has both MOE_EXPORT_BF16 and MOE_EXPORT_F32");
    hub::ExportOptions options;
    if (flags != 0) options.dtype = flags == MOE_EXPORT_F32 ? DType::kF32 : DType::kBF16;
    return hub::ExportFolder(*checkpoint->checkpoint, folder, options, ToProgress(progress, user));
  });
}

MOE_API moe_error* moe_checkpoint_verify(const moe_checkpoint* checkpoint,
                                         moe_progress_callback progress, void* user) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(checkpoint);
    const auto lacks_hash = [](const auto& named) {
      const StoredTensor& tensor = named.second;
      return !(tensor.quantised ? tensor.quantised->codes : tensor).hash;
    };
    if (std::ranges::any_of(checkpoint->checkpoint->tensors, lacks_hash)) {
      return Unsupported("only a .moe file has hashes to verify");
    }
    return VerifyHashes(*checkpoint->checkpoint, ToProgress(progress, user));
  });
}

MOE_API void moe_checkpoint_free(moe_checkpoint* checkpoint) { delete checkpoint; }

}  // extern "C"
}  // namespace moe::api
