#include <dlfcn.h>

#include <cstdlib>
#include <regex>
#include <set>

#include "tests/engine/api/fixture.h"

namespace moe::test {
namespace {

// A struct as a later version of the header would declare it.
template <typename Struct>
struct Longer {
  Longer() { known.struct_size = sizeof *this; }

  Struct known{};
  int64_t added = 0;
};

std::set<std::string> Matches(const std::string& text, const std::regex& pattern) {
  return {std::sregex_token_iterator(text.begin(), text.end(), pattern, 1), {}};
}

TEST(Boundary, ExportsTheDeclaredFunctionsAndNothingElse) {
  Dl_info library;
  ASSERT_NE(dladdr(moe_version(), &library), 0);
  const TempDir folder;
  const std::string command = std::string("nm -D --defined-only '") + library.dli_fname + "' >'" +
                              (folder / "symbols").string() + "'";
  ASSERT_EQ(std::system(command.c_str()), 0);

  std::string headers;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(SourceDir() / "engine/include/engine")) {
    if (entry.is_regular_file()) headers += ReadFile(entry);
  }
  std::set<std::string> declared = Matches(headers, std::regex(R"(\nMOE_API [^(]*\s(moe_\w+)\()"));
  declared.insert("ENGINE_1");  // The name of the symbols' version.
  EXPECT_EQ(Matches(ReadFile(folder / "symbols"), std::regex(R"( \w ([^@\s]+))")), declared);
}

TEST(Boundary, RefusesNull) {
  const Checkpoint checkpoint = Granite();
  const Model model = Model::Load(checkpoint, ExactCpu()).value();
  const Tokenizer tokenizer = Tokenizer::Create(checkpoint).value();
  Context context = Context::Create(model).value();
  moe_checkpoint* no_checkpoint = nullptr;
  moe_model* no_model = nullptr;
  moe_context* no_context = nullptr;
  moe_layer* no_layer = nullptr;
  moe_tensors* no_tensors = nullptr;
  moe_buffer* no_buffer = nullptr;
  moe_tokenizer* no_tokenizer = nullptr;
  moe_detokenizer* no_detokenizer = nullptr;
  const moe_message no_role = {};
  const moe_extension no_tokens = {.struct_size = sizeof no_tokens, .token_count = 1};
  const moe_step_buffers no_logits = {.struct_size = sizeof no_logits, .logit_count = 1};
  for (moe_error* error : {
           moe_checkpoint_open(nullptr, &no_checkpoint),
           moe_checkpoint_open("model.moe", nullptr),
           moe_checkpoint_get_info(nullptr, nullptr),
           moe_checkpoint_get_info(checkpoint.get(), nullptr),
           moe_checkpoint_save(checkpoint.get(), nullptr, nullptr, nullptr),
           moe_checkpoint_verify(nullptr, nullptr, nullptr),
           moe_model_load(nullptr, nullptr, nullptr, nullptr, &no_model),
           moe_model_run(model.get(), nullptr, 1, 0, &no_tensors),
           moe_context_create(nullptr, nullptr, &no_context),
           moe_context_step(nullptr, nullptr, 0, nullptr),
           moe_context_step(context.get(), nullptr, 1, nullptr),
           moe_context_step(context.get(), &no_tokens, 1, nullptr),
           moe_context_step(context.get(), nullptr, 0, &no_logits),
           moe_context_length(context.get(), 0, nullptr),
           moe_context_truncate(nullptr, 0, 0),
           moe_context_get_stats(context.get(), nullptr),
           moe_layer_create(nullptr, nullptr, &no_layer),
           moe_layer_workspace_bytes(nullptr, 1, nullptr),
           moe_layer_forward(nullptr, nullptr),
           moe_tokenizer_create(nullptr, &no_tokenizer),
           moe_tokenizer_encode(tokenizer.get(), nullptr, 1, 0, &no_buffer),
           moe_tokenizer_encode_chat(tokenizer.get(), &no_role, 1, &no_buffer),
           moe_tokenizer_chat_stop_tokens(nullptr, &no_buffer),
           moe_detokenizer_create(nullptr, 0, &no_detokenizer),
           moe_detokenizer_push(nullptr, 0, nullptr, nullptr),
           moe_detokenizer_finish(nullptr, nullptr, nullptr),
       }) {
    ExpectRefused(error, "NULL");
  }
  EXPECT_EQ(moe_error_code(nullptr), MOE_OK);
  EXPECT_STREQ(moe_model_device_kind(nullptr), "");
  EXPECT_EQ(moe_buffer_bytes(nullptr) + moe_tensors_count(nullptr), 0);
}

TEST(Boundary, TakesALongerStructOnlyIfItsTailIsZero) {
  const Model model = Model::Load(Granite(), ExactCpu()).value();
  Longer<moe_context_options> options;
  options.known.max_sequences = 2;
  moe_context* handle = nullptr;
  ASSERT_EQ(moe_context_create(model.get(), &options.known, &handle), nullptr);
  Context context(handle);

  options.added = 1;
  ExpectRefused(moe_context_create(model.get(), &options.known, &handle), "newer", MOE_UNSUPPORTED);
  EXPECT_EQ(handle, nullptr);
  for (const size_t size : {size_t{0}, sizeof options.known - 8, size_t{1} << 40}) {
    options.known.struct_size = size;
    ExpectRefused(moe_context_create(model.get(), &options.known, &handle), "struct_size");
  }

  const Tokens tokens = {5, 6, 7};
  std::array<Longer<moe_extension>, 2> extensions;
  for (int i = 0; i < 2; ++i) {
    extensions[i].known.sequence = i;
    extensions[i].known.tokens = tokens.data();
    extensions[i].known.token_count = i + 2;
  }
  ASSERT_EQ(moe_context_step(context.get(), &extensions[0].known, 2, nullptr), nullptr);
  EXPECT_EQ(context.Length(1).value(), 3);

  Longer<moe_context_stats> stats;
  stats.added = -1;
  ASSERT_EQ(moe_context_get_stats(context.get(), &stats.known), nullptr);
  EXPECT_GT(stats.known.device_bytes, 0);
  EXPECT_EQ(stats.added, 0);
}

TEST(Boundary, RefusesUnknownFlagsAndChoices) {
  const Checkpoint checkpoint = Granite();
  const Model model = Model::Load(checkpoint, ExactCpu()).value();
  moe_tensors* tensors = nullptr;
  moe_context* context = nullptr;
  moe_buffer* ids = nullptr;
  moe_model* other = nullptr;
  const moe_context_options options = {.struct_size = sizeof options, .flags = uint64_t{1} << 40};
  const moe_target target = {.struct_size = sizeof target, .dtype = 9};
  const moe_extension extension = {.struct_size = sizeof extension, .logits = 3};
  ExpectRefused(moe_model_run(model.get(), nullptr, 0, 8, &tensors), "unknown flags 0x8");
  ExpectRefused(moe_context_create(model.get(), &options, &context), "unknown flags");
  ExpectRefused(moe_tokenizer_encode(Tokenizer::Create(checkpoint)->get(), "a", 1, 4, &ids), "0x4");
  ExpectRefused(moe_model_load(checkpoint.get(), &target, nullptr, nullptr, &other), "dtype is 9");
  ExpectRefused(moe_context_step(Context::Create(model)->get(), &extension, 1, nullptr), "logits");
}

TEST(Boundary, TurnsAnExceptionIntoAnError) {
  const TempDir folder;
  const auto throwing = [](int64_t, int64_t) -> bool { throw std::runtime_error("two\nlines"); };
  ExpectRefused(Granite().Save(folder / "a.moe", throwing), "two lines", MOE_INTERNAL);
  const auto starving = [](int64_t, int64_t) -> bool { throw std::bad_alloc(); };
  ExpectRefused(Granite().Save(folder / "a.moe", starving), "memory", MOE_OUT_OF_MEMORY);
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace moe::test
