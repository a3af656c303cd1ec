// Memory runs out, on the host or in the caller's allocator, while a model is loaded or run.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstdlib>

#include "tests/faults/heap.h"
#include "tests/faults/sweep.h"
#include "tests/faults/tiny_model.h"

namespace moe::test {
namespace {

constexpr std::array<int32_t, 2> kTwoIds = {3, 1};
constexpr moe_context_options kSmallContext = {.struct_size = sizeof(moe_context_options),
                                               .chunk_tokens = 2};
constexpr moe_layer_options kSmallLayer = {.struct_size = sizeof(moe_layer_options),
                                           .hidden = 8,
                                           .width = 8,
                                           .experts = 2,
                                           .top_k = 1,
                                           .max_tokens = 1,
                                           .trains = 1};

using TinyLogits = std::array<float, kTinyVocabulary>;

moe_error* StepWithTwoIds(moe_context* context, TinyLogits& logits) {
  const moe_extension prompt = {sizeof prompt, kTwoIds.data(), kTwoIds.size()};
  const moe_step_buffers buffers = {
      .struct_size = sizeof buffers, .logits = logits.data(), .logit_count = logits.size()};
  return moe_context_step(context, &prompt, 1, &buffers);
}

TinyLogits LogitsFrom(Context context) {
  TinyLogits logits{};
  internal::Check(StepWithTwoIds(context.get(), logits)).value();
  return logits;
}

TinyLogits LogitsFrom(const Model& model) {
  return LogitsFrom(Context::Create(model, {.chunk_tokens = 2}).value());
}

// As a caller gives them, with nothing on the heap.
class TwoIds {
 public:
  TwoIds() = default;
  TwoIds(const TwoIds&) = delete;
  TwoIds& operator=(const TwoIds&) = delete;
  const moe_named_tensor* get() const { return &named_; }

 private:
  TensorView view_{kTwoIds.data(), kInt32, {1, 2}};
  moe_named_tensor named_{"input_ids", view_.dlpack()};
};

// Every parameter in turn.
std::vector<float> StateOf(Trainer& trainer) {
  std::vector<float> state = {static_cast<float>(trainer.steps())};
  for (const ParameterInfo& parameter : trainer.parameters()) {
    const std::vector<float> elements = trainer.Parameter(std::string(parameter.name)).value();
    state.insert(state.end(), elements.begin(), elements.end());
  }
  return state;
}

// Forward, backward and update, which goes on from the one that failed.
class ResumableStep {
 public:
  moe_error* Take(moe_trainer* trainer) {
    moe_error* error = nullptr;
    if (done_ == 0) error = Count(moe_trainer_forward(trainer, ids_.get(), 1, 0, nullptr));
    if (done_ == 1) error = Count(moe_trainer_backward(trainer, nullptr, 0, 1));
    if (done_ == 2) error = Count(moe_trainer_update(trainer, nullptr));
    done_ %= 3;
    return error;
  }

 private:
  moe_error* Count(moe_error* error) {
    if (error == nullptr) ++done_;
    return error;
  }

  TwoIds ids_;
  int done_ = 0;
};

std::vector<float> StateAfterAStep(Trainer trainer) {
  internal::Check(ResumableStep().Take(trainer.get())).value();
  return StateOf(trainer);
}

// It takes its memory from the heap, so it fails in its turn, and what it loses counts as a leak.
constexpr moe_allocator kCallersAllocator = {
    sizeof(moe_allocator), nullptr,
    [](void* /*user*/, DLDevice /*device*/, size_t bytes, size_t alignment) {
      return std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
    },
    [](void* /*user*/, DLDevice /*device*/, void* memory, size_t /*bytes*/) { std::free(memory); }};

class OutOfMemoryIn : public testing::Test {
 protected:
  OutOfMemoryIn() {
    internal::Check(moe_optimiser_get_defaults(&optimiser_)).value();
    optimiser_.bias_rate = 0.01;
  }

  moe_error* Load(moe_model** model) const {
    return moe_model_load(checkpoint_.get(), &target_, nullptr, nullptr, model);
  }
  Model Loaded() const {
    moe_model* model = nullptr;
    internal::Check(Load(&model)).value();
    return Model(model);
  }
  moe_error* CreateTrainer(moe_trainer** trainer) const {
    const moe_trainer_options options = {sizeof options, 2, 0, &optimiser_};
    return moe_trainer_create(checkpoint_.get(), &target_, &options, nullptr, nullptr, trainer);
  }
  Trainer NewTrainer() const {
    moe_trainer* trainer = nullptr;
    internal::Check(CreateTrainer(&trainer)).value();
    return Trainer(trainer);
  }

  const Checkpoint checkpoint_ = TinyModel();
  moe_target target_ = TwoCpuThreads();
  moe_optimiser optimiser_ = {sizeof(moe_optimiser)};
};

TEST_F(OutOfMemoryIn, LoadingAModel) {
  const TinyLogits expected = LogitsFrom(Loaded());
  moe_model* model = nullptr;
  FailEachAllocation(
      {[&] { return Load(&model); }, [&] { EXPECT_EQ(LogitsFrom(Model(model)), expected); },
       [&] { EXPECT_EQ(model, nullptr); }},
      100);
}

TEST_F(OutOfMemoryIn, CreatingAContext) {
  const Model model = Loaded();
  const TinyLogits expected = LogitsFrom(model);
  moe_context* context = nullptr;
  FailEachAllocation({[&] { return moe_context_create(model.get(), &kSmallContext, &context); },
                      [&] { EXPECT_EQ(LogitsFrom(Context(context)), expected); },
                      [&] { EXPECT_EQ(context, nullptr); }},
                     100);
}

TEST_F(OutOfMemoryIn, AContextsFirstStepIsNoObstacle) {
  const Model model = Loaded();
  Context context = Context::Create(model, {.chunk_tokens = 2}).value();
  TinyLogits logits{};
  RefuseAllocations(0, kForGood);
  moe_error* error = StepWithTwoIds(context.get(), logits);
  EXPECT_EQ(StopRefusingAllocations(), 0);
  EXPECT_EQ(error, nullptr) << moe_error_message(error);
  EXPECT_EQ(logits, LogitsFrom(model));
}

TEST_F(OutOfMemoryIn, RunningAModel) {
  const Model model = Loaded();
  const TwoIds ids;
  moe_tensors* results = nullptr;
  const auto run = [&] { return moe_model_run(model.get(), ids.get(), 1, 0, &results); };
  const auto take_logits = [&] {
    const Tensors tensors(results);
    const std::span<const float> logits = tensors.Find("logits")->values<float>();
    return std::vector(logits.begin(), logits.end());
  };
  ASSERT_EQ(run(), nullptr);
  const std::vector<float> expected = take_logits();
  FailEachAllocation(
      {run, [&] { EXPECT_EQ(take_logits(), expected); }, [&] { EXPECT_EQ(results, nullptr); }},
      100);
}

TEST_F(OutOfMemoryIn, ALayerForwardAndBack) {
  target_.dtype = MOE_F32;
  std::array<float, 256> values{};
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i));
  struct Written {
    std::array<float, 8> y, x;
    std::array<float, 16> router;
    std::array<float, 256> w_in;
    std::array<float, 128> w_out;
    bool operator==(const Written&) const = default;
  } written{};
  std::vector<std::byte> workspace(1 << 22), saved(1 << 14);
  const auto create_and_call = [&] {
    const std::array views = {TensorView(values.data(), kFloat32, {1, 8}),
                              TensorView(values.data(), kFloat32, {2, 8}),
                              TensorView(values.data(), kFloat32, {2, 16, 8}),
                              TensorView(values.data(), kFloat32, {2, 8, 8}),
                              TensorView(written.y.data(), kFloat32, {1, 8}),
                              TensorView(written.x.data(), kFloat32, {1, 8}),
                              TensorView(written.router.data(), kFloat32, {2, 8}),
                              TensorView(written.w_in.data(), kFloat32, {2, 16, 8}),
                              TensorView(written.w_out.data(), kFloat32, {2, 8, 8})};
    std::array<DLTensor, views.size()> t{};
    std::ranges::transform(views, t.begin(), &TensorView::dlpack);
    const moe_layer_call call = {
        sizeof call,      &t[0],   &t[1],        &t[2],       &t[3], &t[4], workspace.data(),
        workspace.size(), nullptr, saved.data(), saved.size()};
    const moe_layer_gradients gradients = {sizeof gradients, &t[5], &t[6], &t[7], &t[8], &t[0]};
    moe_layer* layer = nullptr;
    moe_error* error = moe_layer_create(&kSmallLayer, &target_, &layer);
    if (error == nullptr) error = moe_layer_forward(layer, &call);
    if (error == nullptr) error = moe_layer_backward(layer, &call, &gradients);
    moe_layer_free(layer);
    return error;
  };
  internal::Check(create_and_call()).value();
  const Written expected = std::exchange(written, {});
  FailEachAllocation(
      {create_and_call, [&] { EXPECT_TRUE(std::exchange(written, {}) == expected); }}, 100);
}

TEST_F(OutOfMemoryIn, CreatingATrainer) {
  const std::vector<float> expected = StateAfterAStep(NewTrainer());
  moe_trainer* trainer = nullptr;
  FailEachAllocation({[&] { return CreateTrainer(&trainer); },
                      [&] { EXPECT_EQ(StateAfterAStep(Trainer(trainer)), expected); },
                      [&] { EXPECT_EQ(trainer, nullptr); }},
                     60);
}

// The call that failed is made again, and training goes on as if nothing had happened.
TEST_F(OutOfMemoryIn, ATrainingStep) {
  Trainer undisturbed = NewTrainer();
  Trainer trainer = NewTrainer();
  ResumableStep step;
  const auto compare = [&] {
    internal::Check(ResumableStep().Take(undisturbed.get())).value();
    EXPECT_EQ(StateOf(trainer), StateOf(undisturbed));
    EXPECT_EQ(trainer.Load().value(), undisturbed.Load().value());
  };
  const auto finish_and_compare = [&] {
    internal::Check(step.Take(trainer.get())).value();
    compare();
  };
  FailEachAllocation({[&] { return step.Take(trainer.get()); }, compare, finish_and_compare}, 100);
}

TEST_F(OutOfMemoryIn, TheCallersAllocator) {
  const TinyLogits logits = LogitsFrom(Loaded());
  const std::vector<float> state = StateAfterAStep(NewTrainer());
  // Refuses the block at one place, and holds the others' count.
  static int place, asked, held;
  constexpr moe_allocator kRefusing = {
      sizeof(moe_allocator), nullptr,
      [](void* user, DLDevice device, size_t bytes, size_t alignment) -> void* {
        if (asked++ == place) return nullptr;
        ++held;
        return kCallersAllocator.allocate(user, device, bytes, alignment);
      },
      [](void* user, DLDevice device, void* memory, size_t bytes) {
        --held;
        kCallersAllocator.free(user, device, memory, bytes);
      }};
  target_.allocator = &kRefusing;
  for (place = 0;; ++place) {
    asked = 0;
    try {
      const Model model = Loaded();
      EXPECT_EQ(LogitsFrom(model), logits);
      model.Run({{"input_ids", {kTwoIds.data(), kInt32, {1, 2}}}}).value();
      EXPECT_EQ(StateAfterAStep(NewTrainer()), state);
      EXPECT_EQ(asked, place) << "a refusal went unnoticed";
      break;
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), MOE_OUT_OF_MEMORY) << error.what();
      EXPECT_THAT(error.what(), testing::HasSubstr("allocating "));
    }
    ASSERT_EQ(held, 0);
  }
  EXPECT_EQ(held, 0);
  EXPECT_GE(place, 4);
}

// The host fails just after the caller has given a block, which must go back.
TEST_F(OutOfMemoryIn, CreatingAContextInTheCallersMemory) {
  target_.allocator = &kCallersAllocator;
  const Model model = Loaded();
  const TinyLogits expected = LogitsFrom(model);
  moe_context* context = nullptr;
  FailEachAllocation({[&] { return moe_context_create(model.get(), &kSmallContext, &context); },
                      [&] { EXPECT_EQ(LogitsFrom(Context(context)), expected); }},
                     100);
}

}  // namespace
}  // namespace moe::test
