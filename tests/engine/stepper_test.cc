// A step on the caller's stream, memory and pages, against transformers.

#include "engine/stepper.h"

#include <numeric>
#include <thread>

#include "engine/context.h"
#include "ops/defs/paging.h"
#include "ops/ranks/threads.h"
#include "tests/engine/fixture_model.h"

namespace moe {
namespace {

using test::Must;
using test::RelativeError;

constexpr int64_t kPages = 12;
constexpr int64_t kWidth = 4;
constexpr ContextOptions kLimits = {
    .max_sequences = 4, .chunk_tokens = 64, .chunk_logits = 8, .count_load = true};

// Tokens [first, end) of one of the fixture's sequences, in the given pages.
struct Span {
  int sequence;
  int32_t first;
  int32_t end;
  std::vector<int32_t> pages;
};

// What a server would own. All of it starts as NaN.
class Host {
 public:
  Host(const Stepper& stepper, const test::FixtureModel& fixture)
      : stepper_(stepper),
        fixture_(fixture),
        stream_(Must(stepper.target().device->CreateStream(Priority::kNormal))) {
    const ServingProgram& program = stepper.program();
    for (const ValueId id : program.values.caches) {
      Dims dims = program.graph.values[id].type.dims;
      dims[0] = kPages;
      caches_.push_back(Dirty(program.graph.values[id].type.dtype, dims));
    }
    step.caches = caches_;
    step.load = Dirty(DType::kI64, {program.info.moe_layers, program.info.experts});
    Must(stream_->Fill(step.load.data, 0, step.load.bytes()));
    const Tensor workspace = Dirty(DType::kF32, {stepper.workspace_bytes() / 4});
    step.workspace = {workspace.as<std::byte>(), static_cast<size_t>(workspace.bytes())};
  }

  void Shape(int64_t tokens, int64_t sequences) {
    step.input_ids = Dirty(DType::kI32, {tokens});
    for (Tensor* tensor : {&step.new_tokens, &step.lengths, &step.output_rows})
      *tensor = Dirty(DType::kI32, {sequences});
    step.page_table = Dirty(DType::kI32, {sequences, kWidth});
    step.logits = Dirty(DType::kF32, {sequences, stepper_.program().info.vocabulary});
  }

  // Asks for the logits of each span's last token.
  void Stage(const std::vector<Span>& spans) {
    const int64_t sequences = step.new_tokens.dims[0];
    std::vector<int32_t> ids, added(sequences), lengths(sequences), rows(sequences),
        table(sequences * kWidth, -1);
    for (size_t s = 0; s < spans.size(); ++s) {
      const Span& span = spans[s];
      added[s] = span.end - span.first;
      lengths[s] = span.end;
      std::ranges::copy(fixture_.Part(fixture_.ids, span.sequence, span.first, added[s]),
                        std::back_inserter(ids));
      if (added[s] > 0) rows[s] = ids.size() - 1;
      std::ranges::copy(span.pages, &table[s * kWidth]);
    }
    for (const auto& [tensor, values] : {std::pair(&step.input_ids, &ids),
                                         {&step.new_tokens, &added},
                                         {&step.lengths, &lengths},
                                         {&step.output_rows, &rows},
                                         {&step.page_table, &table}}) {
      Must(stream_->Copy(tensor->data, values->data(), values->size() * sizeof(int32_t)));
    }
    Must(stream_->Synchronize());
    spans_ = spans;
  }

  Status Queue() { return stepper_.Run(step, *stream_); }

  void Check(double tolerance = 1e-4) {
    const std::vector<float> logits = Read<float>(step.logits);
    const int64_t vocabulary = step.logits.dims[1];
    for (size_t s = 0; s < spans_.size(); ++s) {
      const Span& span = spans_[s];
      if (span.end == span.first) continue;
      EXPECT_LT(RelativeError(std::span(logits).subspan(s * vocabulary, vocabulary),
                              fixture_.Part(fixture_.logits, span.sequence, span.end - 1, 1)),
                tolerance)
          << "sequence " << span.sequence << " up to " << span.end;
    }
  }

  void Run(const std::vector<Span>& spans) {
    int64_t tokens = 0;
    for (const Span& span : spans) tokens += span.end - span.first;
    Shape(tokens, std::ssize(spans));
    Stage(spans);
    Must(Queue());
    Check();
  }

  template <typename T>
  std::vector<T> Read(const Tensor& tensor) {
    Must(stepper_.Await(*stream_));
    std::vector<T> values(tensor.dims.Count());
    Must(stream_->Copy(values.data(), tensor.data, tensor.bytes()));
    Must(stream_->Synchronize());
    return values;
  }

  Stream& stream() { return *stream_; }

  RaggedStep step;

 private:
  Tensor Dirty(DType dtype, const Dims& dims) {
    Tensor tensor{nullptr, dtype, dims};
    if (tensor.bytes() == 0) return tensor;
    tensor.data =
        buffers_.emplace_back(Must(stepper_.target().Allocate(tensor.bytes(), "a test"))).get();
    Must(stream_->Fill(tensor.data, 0xFF, tensor.bytes()));
    return tensor;
  }

  const Stepper& stepper_;
  const test::FixtureModel& fixture_;
  std::vector<Buffer> buffers_;
  std::vector<Tensor> caches_;
  std::vector<Span> spans_;
  std::unique_ptr<Stream> stream_;
};

class Stepping : public test::OnEachDevice {
 protected:
  TargetOptions Options() const { return {.device = GetParam(), .dtype = DType::kF32}; }

  static void MixPromptsAndDecoding(Host& host) {
    host.Run({{0, 0, 20, {7, 2}}});
    host.Run({{1, 0, 17, {5, 0}}, {0, 0, 0, {}}, {0, 20, 21, {7, 2}}});
    host.step.decode = true;
    host.Run({{0, 21, 22, {7, 2}}, {1, 17, 18, {5, 0}}});
    host.step.decode = false;
  }

  const test::FixtureModel fixture_{test::Fixture("models/granitemoe")};
};

TEST_P(Stepping, MixesPromptsAndDecodingInShuffledAndSharedPages) {
  const auto stepper = Must(Stepper::Create(fixture_.Load(Options()), kLimits));
  Host host(*stepper, fixture_);
  MixPromptsAndDecoding(host);
  // The first shares only page 7 with the second.
  host.Run({{0, 16, 35, {7, 11, 3}}, {0, 22, 30, {7, 2}}});
  const std::vector<int64_t> load = host.Read<int64_t>(host.step.load);
  const LanguageInfo& info = stepper->program().info;
  EXPECT_EQ(std::reduce(load.begin(), load.end()),
            (20 + 18 + 2 + 27) * info.moe_layers * info.top_k);
}

TEST_P(Stepping, OneCaptureServesEveryBatchThatFitsAndOutlivesAWeightUpdate) {
  TargetOptions options = Options();
  options.writable_weights = true;
  const auto model = fixture_.Load(options);
  const auto stepper = Must(Stepper::Create(model, kLimits));
  Host host(*stepper, fixture_);
  host.Shape(48, 4);
  std::unique_ptr<Recording> recording;
  if (model->target().device->info().can_capture)
    recording = Must(host.stream().Capture([&] { return host.Queue(); }));
  const auto replay = [&](const std::vector<Span>& spans) {
    host.Stage(spans);
    Must(recording != nullptr ? host.stream().Replay(*recording) : host.Queue());
  };
  for (const std::vector<Span>& spans :
       {std::vector<Span>{{0, 0, 30, {9, 4}}, {1, 0, 3, {1}}}, {{1, 3, 4, {1}}}, {}}) {
    replay(spans);
    host.Check();
  }
  std::vector<float> zeros(fixture_.checkpoint->tensors.at("final_norm").elements());
  Must(model->UpdateWeight("final_norm", {zeros.data(), DType::kF32, {std::ssize(zeros)}},
                           /*on_device=*/false, host.stream()));
  replay({{0, 30, 31, {9, 4}}});
  const std::vector<float> logits = host.Read<float>(host.step.logits);
  EXPECT_THAT(std::span(logits).first(host.step.logits.dims[1]), testing::Each(0));
}

TEST_P(Stepping, ThreadsShareOneStepperAndOneCopyOfTheWeights) {
  const auto stepper = Must(Stepper::Create(fixture_.Load(Options()), kLimits));
  const auto serve = [&] {
    Host host(*stepper, fixture_);
    for (int round = 0; round < 5; ++round) MixPromptsAndDecoding(host);
  };
  const std::jthread other(serve);
  serve();
}

TEST_P(Stepping, RanksStepTogetherWhileOneIsIdleAndNoticeOneThatIsGone) {
  for (const int chunks : {1, 2}) {
    const auto group = Must(CreateThreadRanks(2, std::chrono::seconds(20)));
    const auto serve = [&](int rank) {
      TargetOptions options = Options();
      options.ranks = group[rank];
      options.overlap.chunks = chunks;
      const auto stepper = Must(Stepper::Create(fixture_.Load(options), kLimits));
      Host host(*stepper, fixture_);
      host.step.most_tokens = 27;
      host.Run({{rank, 0, 20 - 15 * rank, {3, 1}}});
      host.step.decode = true;
      host.step.most_tokens = 1;
      host.Run(rank == 0 ? std::vector<Span>{} : std::vector<Span>{{1, 5, 6, {3}}});
      // Or the abort could overtake the end of the other rank's step.
      Must(group[rank]->AllGather("a barrier", {}, {}));
      if (rank == 1) return group[rank]->Abort(Internal("it left"));
      Status status = host.Queue();
      status.Update(stepper->Await(host.stream()));
      EXPECT_ERROR(status, "it left");
    };
    const std::jthread other(serve, 1);
    serve(0);
  }
}

TEST_P(Stepping, AContextsSequencesSharePagesUntilTheyDiffer) {
  const auto context = Must(
      Context::Create(fixture_.Load(Options()),
                      {.max_sequences = 3, .max_length = 48, .cache_tokens = 5 * kPageTokens}));
  const auto extend = [&](int sequence, int64_t end) {
    const int64_t first = Must(context->Length(sequence));
    const Extension extension{sequence, fixture_.Part(fixture_.ids, 0, first, end - first)};
    std::vector<float> logits(context->program().info.vocabulary);
    Must(context->Step({&extension, 1}, {.logits = logits}));
    EXPECT_LT(RelativeError(logits, fixture_.Part(fixture_.logits, 0, end - 1, 1)), 1e-4) << end;
  };
  extend(0, 37);
  Must(context->Share(1, 0, 20));
  Must(context->Share(2, 0, 37));
  EXPECT_EQ(context->free_tokens(), 2 * kPageTokens);
  // Sequence 1 writes other tokens into what was the shared second page.
  const Extension other{1, fixture_.Part(fixture_.ids, 1, 0, 9)};
  Must(context->Step({&other, 1}, {}));
  extend(0, 38);
  EXPECT_EQ(context->free_tokens(), 0);
  Must(context->Truncate(0, 0));
  extend(2, 40);
  Must(context->Truncate(1, 20));
  extend(1, 21);
  for (const int sequence : {1, 2}) Must(context->Truncate(sequence, 0));
  EXPECT_EQ(context->free_tokens(), 5 * kPageTokens);
  EXPECT_ERROR(context->Share(1, 0, 1), "cannot share");
}

TEST_P(Stepping, TheLastHolderOfASharedPageNeedsNoCopyOfIt) {
  const auto context = Must(
      Context::Create(fixture_.Load(Options()), {.max_sequences = 3, .max_length = kPageTokens}));
  const Extension prompt{0, fixture_.Part(fixture_.ids, 0, 0, 9)};
  Must(context->Step({&prompt, 1}, {}));
  Must(context->Share(1, 0, 5));
  Must(context->Share(2, 0, 9));
  const std::array<Extension, 3> all = {{{0, fixture_.Part(fixture_.ids, 0, 9, 1)},
                                         {2, fixture_.Part(fixture_.ids, 0, 9, 3)},
                                         {1, fixture_.Part(fixture_.ids, 1, 0, 9), Logits::kNone}}};
  const int64_t vocabulary = context->program().info.vocabulary;
  std::vector<float> logits(2 * vocabulary);
  Must(context->Step(all, {.logits = logits}));
  const std::span rows(logits);
  EXPECT_LT(RelativeError(rows.first(vocabulary), fixture_.Part(fixture_.logits, 0, 9, 1)), 1e-4);
  EXPECT_LT(RelativeError(rows.last(vocabulary), fixture_.Part(fixture_.logits, 0, 11, 1)), 1e-4);

  // Here the cache is full, and one of the two that go on in a shared page does need a copy.
  const auto full = Must(
      Context::Create(fixture_.Load(Options()), {.max_sequences = 3, .cache_tokens = kPageTokens}));
  Must(full->Step({&prompt, 1}, {}));
  Must(full->Share(2, 0, 9));
  EXPECT_ERROR(full->Step(std::span(all).first(2), {}), "needs 1 more pages");
}

TEST_P(Stepping, TensorsMayBePaddedPastWhatTheSequencesCouldHold) {
  const auto model = fixture_.Load(Options());
  const int64_t padded = 2 * Must(LanguageInfo::Of(model->checkpoint())).context_length;
  const auto stepper = Must(Stepper::Create(model, {.chunk_tokens = padded, .count_load = true}));
  Host host(*stepper, fixture_);
  host.Shape(padded, 1);
  host.Stage({{0, 0, 20, {7, 2}}});
  Must(host.Queue());
  host.Check();
}

MOE_RUN_ON_EACH_DEVICE(Stepping);

}  // namespace
}  // namespace moe
