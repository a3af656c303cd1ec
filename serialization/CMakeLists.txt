moe_library(json SOURCES file_kind.cc json.cc DEPS moe_base nlohmann_json::nlohmann_json)

set(generated ${PROJECT_BINARY_DIR}/generated/serialization)
add_custom_command(
  OUTPUT ${generated}/moe_generated.h
  COMMAND ${ENGINE_FLATC} --cpp --cpp-std c++17 -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/moe.fbs
  DEPENDS moe.fbs
  VERBATIM)

moe_library(serialization
  SOURCES
    ${generated}/moe_generated.h
    atomic_file.cc
    catalogue_decoder.cc
    checkpoint.cc
    fp8.cc
    hub/block_fp8.cc
    hub/byte_tokenizer.cc
    hub/companions.cc
    hub/config.cc
    hub/deepseek.cc
    hub/deepseek_v2.cc
    hub/deepseek_v3.cc
    hub/export.cc
    hub/exportable.cc
    hub/family.cc
    hub/folder.cc
    hub/folder_update.cc
    hub/glm4_moe.cc
    hub/gpt_oss.cc
    hub/granitemoe.cc
    hub/llama.cc
    hub/mixtral.cc
    hub/model_spec.cc
    hub/mxfp4.cc
    hub/new_model.cc
    hub/olmoe.cc
    hub/order.cc
    hub/qwen2_moe.cc
    hub/qwen3_moe.cc
    hub/random_checkpoint.cc
    hub/rope.cc
    hub/shards.cc
    hub/tensor_names.cc
    hub/weights.cc
    initial_weights.cc
    mapped_file.cc
    moe_layout.cc
    moe_reader.cc
    moe_writer.cc
    open.cc
    packed.cc
    payload.cc
    quantisation.cc
    safetensors.cc
    storable.cc
  DEPS moe_graph moe_json PkgConfig::moe_xxhash)

# A fused multiply-add would round the frequencies otherwise than transformers does, and new weights
# otherwise than another machine does.
set_source_files_properties(hub/rope.cc initial_weights.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
