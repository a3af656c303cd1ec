// What a server needs of the library: its own memory, pages, routing and ranks.

#include <cstdlib>
#include <map>
#include <random>
#include <thread>

#include "tests/engine/api/fixture.h"

namespace moe::test {
namespace {

class Pool {
 public:
  const moe_allocator* hooks() const { return &hooks_; }

  std::map<void*, size_t> live;
  int calls = 0;
  int failing_call = -1;

 private:
  static void* Allocate(void* user, DLDevice /*device*/, size_t bytes, size_t alignment) {
    Pool& pool = *static_cast<Pool*>(user);
    if (pool.calls++ == pool.failing_call) return nullptr;
    void* memory = std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
    pool.live[memory] = bytes;
    return memory;
  }
  static void Free(void* user, DLDevice /*device*/, void* memory, size_t bytes) {
    EXPECT_EQ(static_cast<Pool*>(user)->live.extract(memory).mapped(), bytes);
    std::free(memory);
  }

  moe_allocator hooks_ = {sizeof hooks_, this, Allocate, Free};
};

TEST(Hosting, TheCallersAllocatorGivesAllAtSetUpAndMayFail) {
  Pool pool;
  Target target = ExactCpu();
  target.allocator = pool.hooks();
  pool.failing_call = 0;
  ExpectRefused(Model::Load(Granite(), target), "the caller's allocator", MOE_OUT_OF_MEMORY);
  {
    const Model model = Model::Load(Granite(), target).value();
    pool.failing_call = pool.calls;
    ExpectRefused(Context::Create(model), "KV cache", MOE_OUT_OF_MEMORY);
    Context context = Context::Create(model).value();
    EXPECT_THAT(pool.live,
                testing::Contains(testing::Pair(testing::_, context.Stats()->device_bytes)));
    const int calls = pool.calls;
    context.Next({.tokens = Tokens{5, 6, 7}}).value();
    EXPECT_EQ(pool.calls, calls);
  }
  EXPECT_THAT(pool.live, testing::IsEmpty());
}

TEST(Hosting, AStepOnTheCallersPagesGivesTransformersLogitsAndRefusesBadInput) {
  Target target = ExactCpu();
  target.writable_weights = true;
  Model model = Model::Load(Granite(), target).value();
  const Stepper stepper = Stepper::Create(model, {.max_tokens = 32}).value();
  const StepperInfo info = stepper.info();
  const PageLayout page = stepper.LayoutOf(0).value();
  ASSERT_EQ(info.page_tokens, 16);
  std::vector<int64_t> shape = {3};
  shape.insert(shape.end(), page.shape.begin(), page.shape.end());
  std::vector<std::byte> pages(info.cache_count * 3 * page.bytes, std::byte{0xFF});
  std::vector<DLTensor> caches;
  caches.reserve(info.cache_count);
  for (size_t i = 0; i < info.cache_count; ++i) {
    caches.push_back({&pages[i * 3 * page.bytes], info.device, static_cast<int>(shape.size()),
                      page.dtype, shape.data()});
  }
  std::vector<std::byte> workspace(info.workspace_bytes, std::byte{0xFF});

  const Tensors expected = Expected();
  const int64_t vocabulary = Granite().info().vocabulary;
  const std::span prompt = expected.Find("input_ids")->values<int32_t>().first(20);
  Tokens ids(prompt.begin(), prompt.end()), length = {20}, table = {2, 0}, rows = {19};
  std::vector<float> logits(vocabulary);
  const RaggedStep step = {.input_ids = {ids.data(), kInt32, {20}},
                           .new_tokens = {length.data(), kInt32, {1}},
                           .lengths = {length.data(), kInt32, {1}},
                           .page_table = {table.data(), kInt32, {1, 2}},
                           .output_rows = {rows.data(), kInt32, {1}},
                           .logits = {logits.data(), kFloat32, {1, vocabulary}},
                           .caches = caches};
  const auto refuse = [&](int32_t& element, int32_t wrong, const char* cause) {
    const int32_t right = std::exchange(element, wrong);
    ExpectRefused(stepper.Run(step, workspace), cause);
    element = right;
  };
  refuse(table[1], 3, "page 3 is out of range");
  refuse(table[1], 2, "lists more than once");
  refuse(ids[4], -1, "token id -1");
  refuse(length[0], 33, "needs 3 pages");
  refuse(length[0], 21, "adds up to 21");
  refuse(rows[0], 20, "output row 20");
  ExpectRefused(stepper.Run(step, std::span(workspace).first(1000)), "the workspace has");
  RaggedStep wrong = step;
  wrong.lengths = {length.data(), kFloat32, {1}};
  ExpectRefused(stepper.Run(wrong, workspace), "lengths is f32");

  stepper.Run(step, workspace).value();
  stepper.Wait().value();
  EXPECT_LT(RelativeError(logits, expected.Find("logits")->values<float>().subspan(19 * vocabulary,
                                                                                   vocabulary)),
            1e-4);

  const TensorView one = {logits.data(), kFloat32, {1}};
  ExpectRefused(model.UpdateWeight("final_norm", one), "final_norm is f32[1], expected");
  ExpectRefused(model.UpdateWeight("nothing", one), "no parameter", MOE_NOT_FOUND);
  ExpectRefused(Model::Load(Granite(), ExactCpu())->UpdateWeight("final_norm", one),
                "writable_weights");
}

// An expert whose width and hidden size are 1 gives out * silu(gate * x) * up * x.
TEST(Hosting, ALayerTakesTheCallersRoutingAndGivesItsGradient) {
  const Layer layer = Layer::Create({.hidden = 1,
                                     .width = 1,
                                     .experts = 3,
                                     .top_k = 2,
                                     .trains = true,
                                     .caller_routes = true},
                                    ExactCpu())
                          .value();
  const TrainingBytes bytes = layer.BytesForTraining(2).value();
  std::vector<std::byte> workspace(bytes.workspace), saved(bytes.saved);
  // The gates are so large that silu(gate * x) is gate * x.
  std::vector<float> x = {1, 2}, w_in = {50, 1, 50, 2, 50, 3}, w_out = {1, 1, -1},
                     weights = {0.5, 0.25, 2, 9}, y(2);
  Tokens ids = {2, 0, 1, -1};
  const auto views = [](auto& of_x, auto& of_in, auto& of_out, auto& of_y, auto& of_weights) {
    return LayerTensors{.x = {of_x.data(), kFloat32, {2, 1}},
                        .w_in = {of_in.data(), kFloat32, {3, 2, 1}},
                        .w_out = {of_out.data(), kFloat32, {3, 1, 1}},
                        .y = {of_y.data(), kFloat32, {2, 1}},
                        .expert_weights = {of_weights.data(), kFloat32, {2, 2}}};
  };
  LayerTensors tensors = views(x, w_in, w_out, y, weights);
  ExpectRefused(layer.Forward(tensors, workspace, nullptr, saved), "expert_ids is missing");
  tensors.expert_ids = {ids.data(), kInt32, {2, 2}};
  layer.Forward(tensors, workspace, nullptr, saved).value();
  EXPECT_THAT(y, testing::Pointwise(testing::FloatEq(), {-62.5F, 800.F}));

  std::vector<float> dx(2), d_in(6), d_out(3), dy = {1, 1}, dweights(4);
  layer.Backward(tensors, views(dx, d_in, d_out, dy, dweights), workspace, nullptr, saved).value();
  EXPECT_THAT(dweights, testing::Pointwise(testing::FloatEq(), {-150.F, 50.F, 400.F, 0.F}));
  EXPECT_THAT(dx, testing::Pointwise(testing::FloatEq(), {-125.F, 800.F}));
}

TEST(Hosting, ALayerOnThreeRanksEqualsOneRanksWhateverEachBrings) {
  constexpr int64_t kHidden = 8, kWidth = 4, kExperts = 4, kRows = 19;
  std::mt19937 random(1);
  const auto draw = [&](int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = std::normal_distribution<float>()(random);
    return values;
  };
  const auto x = draw(kRows * kHidden), router = draw(kExperts * kHidden),
             weights = draw(2 * kRows);
  const auto w_in = draw(kExperts * 2 * kWidth * kHidden),
             w_out = draw(kExperts * kHidden * kWidth);
  Tokens ids(2 * kRows);
  for (int32_t& id : ids) id = static_cast<int32_t>(random() % (kExperts + 1)) - 1;

  struct Share {
    int64_t first_row, rows, first_expert, experts;
  };
  const auto run = [&](const Target& target, bool caller_routes, const Share& share,
                       std::vector<float>& y) {
    const Layer layer = Layer::Create({.hidden = kHidden,
                                       .width = kWidth,
                                       .experts = kExperts,
                                       .top_k = 2,
                                       .max_tokens = 32,
                                       .caller_routes = caller_routes},
                                      target)
                            .value();
    std::vector<std::byte> workspace(layer.WorkspaceBytes(kRows).value(), std::byte{0xFF});
    const auto [first, rows, expert, experts] = share;
    LayerTensors tensors = {
        .x = {x.data() + first * kHidden, kFloat32, {rows, kHidden}},
        .w_in = {w_in.data() + expert * 2 * kWidth * kHidden,
                 kFloat32,
                 {experts, 2 * kWidth, kHidden}},
        .w_out = {w_out.data() + expert * kWidth * kHidden, kFloat32, {experts, kHidden, kWidth}},
        .y = {y.data() + first * kHidden, kFloat32, {rows, kHidden}},
        .most_tokens = kRows};
    if (caller_routes) {
      tensors.expert_ids = {ids.data() + 2 * first, kInt32, {rows, 2}};
      tensors.expert_weights = {weights.data() + 2 * first, kFloat32, {rows, 2}};
    } else {
      tensors.router = {router.data(), kFloat32, {kExperts, kHidden}};
    }
    layer.Forward(tensors, workspace).value();
    layer.Wait().value();
  };
  for (const auto& [caller_routes, chunks] :
       {std::pair(false, 1), {false, 2}, {true, 0}, {true, 2}}) {
    std::vector<float> alone(x.size()), together(x.size());
    run(ExactCpu(), caller_routes, {0, kRows, 0, kExperts}, alone);
    const std::vector<Group> groups = Group::CreateThreads(3, {.deadline_seconds = 30}).value();
    std::vector<std::jthread> threads;
    for (const Share share : {Share{0, 0, 0, 3}, {0, 14, 3, 0}, {14, 5, 3, 1}}) {
      Target target = ExactCpu();
      target.group = &groups[threads.size()];
      target.expert_ranks = {0, 0, 0, 2};
      target.chunks = chunks;
      threads.emplace_back(run, target, caller_routes, share, std::ref(together));
    }
    threads.clear();
    EXPECT_LT(RelativeError(together, alone), 1e-6) << caller_routes << chunks;
  }
}

}  // namespace
}  // namespace moe::test
