#include "ops/select/probe/trial.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "ops/select/probe/judge.h"

namespace moe::probe {
namespace {

constexpr int64_t kGuardBytes = 4096;
constexpr uint8_t kWorkspaceDirt = 0xFF;

std::vector<std::byte> Dirt(int64_t bytes) {
  const std::vector<uint16_t> words(CeilDiv(bytes, 2), 0x7FA5);
  const auto* first = reinterpret_cast<const std::byte*>(words.data());
  return {first, first + bytes};
}

DType DTypeOf(Element element, const Operand& operand, Precision precision) {
  if (operand.dtype) return *operand.dtype;
  if (element == Element::kAny) return operand.ints.empty() ? precision.activation : DType::kI32;
  if (element == Element::kFp8) return DType::kE4M3;
  if (element == Element::kU8) return DType::kU8;
  if (element == Element::kActivation) return precision.activation;
  if (element == Element::kWeight) return precision.weight;
  if (element == Element::kF32) return DType::kF32;
  return element == Element::kI32 ? DType::kI32 : DType::kI64;
}

void Require(const Status& status, const Case& test) {
  if (!status.ok()) throw std::invalid_argument(Cat(test.name, ": ", status.message()));
}

// The first offset in [begin, end) at which two images differ.
std::optional<int64_t> Difference(const std::byte* a, const std::byte* b, int64_t begin,
                                  int64_t end) {
  if (std::memcmp(a + begin, b + begin, end - begin) == 0) return std::nullopt;
  return std::mismatch(a + begin, a + end, b + begin).first - a;
}

}  // namespace

std::string_view NameOf(Fit fit) {
  return fit == Fit::kExact ? "exact" : fit == Fit::kShrunk ? "shrunk" : "padded";
}

// A trial's buffers on a device.
class Trial::Placement {
 public:
  Placement(const Trial& trial, Device& device, Stream& stream)
      : trial_(trial), device_(device), stream_(stream) {}
  ~Placement() { stream_.Synchronize().IgnoreError(); }

  const Call& call() const { return call_; }

  Status Create(int64_t workspace_bytes) {
    for (int i = 0; i < kSymbolCount; ++i) counts_[i] = trial_.live_[static_cast<Symbol>(i)];
    MOE_ASSIGN_OR_RETURN(std::byte* const counts, Allocate(sizeof(counts_)));
    MOE_RETURN_IF_ERROR(stream_.Copy(counts, counts_.data(), sizeof(counts_)));

    const bool misalign = trial_.fit_ == Fit::kShrunk && device_.info().shares_host_memory;
    for (const Slot& slot : trial_.slots_) {
      const int64_t element = SizeOf(slot.tensor.dtype);
      MOE_ASSIGN_OR_RETURN(std::byte* const block, Allocate(std::ssize(slot.image) + element));
      const bool weight =
          !slot.written && slot.symbol == Symbol::kNone && IsFloat(slot.tensor.dtype);
      images_.push_back(block + (misalign && weight ? element : 0));
      MOE_RETURN_IF_ERROR(stream_.Copy(images_.back(), slot.image.data(), slot.image.size()));

      Tensor& tensor = slot.output ? call_.outputs[slot.index] : call_.inputs[slot.index];
      tensor = slot.tensor;
      tensor.data = images_.back() + kGuardBytes;
      if (trial_.fit_ == Fit::kPadded && slot.symbol != Symbol::kNone) {
        tensor.live_count = reinterpret_cast<int32_t*>(counts) + static_cast<int>(slot.symbol);
      }
    }

    workspace_bytes_ = workspace_bytes;
    MOE_ASSIGN_OR_RETURN(std::byte* const workspace, Allocate(workspace_bytes + 2 * kGuardBytes));
    call_.workspace = workspace + kGuardBytes;
    const int64_t dirty = std::min(workspace_bytes, trial_.most_dirt_);
    MOE_RETURN_IF_ERROR(stream_.Fill(workspace, kWorkspaceDirt, kGuardBytes + dirty));
    return stream_.Fill(workspace + kGuardBytes + workspace_bytes, kWorkspaceDirt, kGuardBytes);
  }

  // The workspace keeps what the last launch left in it.
  Status RestoreResults() {
    for (int i = 0; i < images_.size(); ++i) {
      const Slot& slot = trial_.slots_[i];
      if (!slot.written) continue;
      MOE_RETURN_IF_ERROR(stream_.Copy(images_[i], slot.image.data(), slot.image.size()));
    }
    return OkStatus();
  }

  StatusOr<Results> FetchResults(bool may_write_dead_rows) {
    Results results;
    for (int i = 0; i < images_.size() && trial_.slots_[i].written; ++i) {
      const Slot& slot = trial_.slots_[i];
      const int64_t writable = may_write_dead_rows ? slot.tensor.bytes() : slot.live_bytes();
      MOE_RETURN_IF_ERROR(FetchAndCheck(i, writable));
      Dims dims = slot.live;
      if (trial_.case_.rows_in_use.contains(i)) dims[0] = trial_.case_.rows_in_use.at(i);
      results.push_back(Operand::Decode(dims, slot.tensor.dtype, fetched_.data() + kGuardBytes));
    }
    return results;
  }

  Status CheckTheRest() {
    for (int i = 0; i < images_.size(); ++i) {
      if (!trial_.slots_[i].written) MOE_RETURN_IF_ERROR(FetchAndCheck(i, 0));
    }
    for (const int64_t guard : {-kGuardBytes, workspace_bytes_}) {
      MOE_RETURN_IF_ERROR(Fetch(static_cast<std::byte*>(call_.workspace) + guard, kGuardBytes));
      MOE_REQUIRE(std::ranges::count(fetched_, std::byte{kWorkspaceDirt}) == kGuardBytes, "wrote ",
                  guard < 0 ? "before" : "past", " its workspace of ", workspace_bytes_, " bytes");
    }
    return OkStatus();
  }

 private:
  StatusOr<std::byte*> Allocate(int64_t bytes) {
    MOE_ASSIGN_OR_RETURN(Buffer buffer, device_.AllocateFor(stream_, bytes));
    return buffers_.emplace_back(std::move(buffer)).get();
  }

  Status Fetch(const std::byte* source, int64_t bytes) {
    fetched_.resize(bytes);
    MOE_RETURN_IF_ERROR(stream_.Copy(fetched_.data(), source, bytes));
    return stream_.Synchronize();
  }

  // Only the first `writable` bytes of the tensor may have changed.
  Status FetchAndCheck(int index, int64_t writable) {
    const Slot& slot = trial_.slots_[index];
    const int64_t size = std::ssize(slot.image);
    MOE_RETURN_IF_ERROR(Fetch(images_[index], size));
    MOE_REQUIRE(!Difference(fetched_.data(), slot.image.data(), 0, kGuardBytes), "wrote before ",
                slot.name);
    const auto at = Difference(fetched_.data(), slot.image.data(), kGuardBytes + writable, size);
    if (!at) return OkStatus();
    const int64_t element = (*at - kGuardBytes) / SizeOf(slot.tensor.dtype);
    return InvalidArgument("wrote row ", element / slot.tensor.columns(), ", column ",
                           element % slot.tensor.columns(), " of ",
                           slot.written ? "" : "the input ", slot.name, ", which is ",
                           slot.tensor.dims, " with ", slot.live[0], " live rows");
  }

  const Trial& trial_;
  Device& device_;
  Stream& stream_;
  std::array<int32_t, kSymbolCount> counts_{};
  std::vector<Buffer> buffers_;
  std::vector<std::byte*> images_;  // One for each slot.
  std::vector<std::byte> fetched_;
  int64_t workspace_bytes_ = 0;
  Call call_;
};

Trial::Trial(const OpDef& op, const Case& test, Precision precision, Fit fit)
    : case_(test),
      fit_(fit),
      problem_{.op = &op,
               .attributes = test.attributes,
               .inputs = std::vector<Tensor>(op.inputs.size()),
               .activation = precision.activation} {
  std::vector<std::optional<TensorType>> types(op.inputs.size());
  for (int i = 0; i < test.inputs.size(); ++i) {
    const Operand& input = test.inputs[i];
    if (!input.present()) continue;
    types[i] = {DTypeOf(op.inputs[i].element, input, precision), input.dims, input.symbol};
    if (input.symbol == Symbol::kNone) continue;
    types[i]->dims[0] = input.per_count;
    const int64_t size = input.dims[0] / input.per_count;
    const auto bucket = static_cast<int64_t>(std::bit_ceil<uint64_t>(size + 1));
    live_[input.symbol] = size;
    launched_[input.symbol] = fit == Fit::kPadded ? bucket : size;
    prepared_[input.symbol] = fit == Fit::kShrunk ? 4 * size : launched_[input.symbol];
  }
  // An exchange has some room to spare, and the same in every fit.
  if (std::ranges::count(test.inputs, Symbol::kCapacity, &Operand::symbol) == 0) {
    for (Sizes* sizes : {&live_, &launched_, &prepared_})
      (*sizes)[Symbol::kCapacity] = live_[Symbol::kTokens] + kSpareCapacity;
  }
  Require(CompleteAttributes(op, problem_.attributes), test);
  const OutputTypes outputs = InferOutputs(op, {types, problem_.attributes, precision.activation});
  Require(outputs.status(), test);

  problem_.outputs.resize(outputs->size());
  for (int i = 0; i < outputs->size(); ++i) {
    AddSlot({op.outputs[i], true, i, true}, (*outputs)[i], kAbsent);
  }
  for (int i = 0; i < types.size(); ++i) {
    if (!types[i]) continue;
    AddSlot({op.inputs[i].name, false, i, op.inputs[i].updated}, *types[i], test.inputs[i]);
  }
  std::ranges::stable_partition(slots_, &Slot::written);
}

void Trial::AddSlot(Slot slot, const TensorType& type, const Operand& contents) {
  slot.symbol = type.symbol;
  slot.live = type.Resolve(live_);
  slot.tensor = {.dtype = type.dtype,
                 .dims = type.Resolve(launched_),
                 .rows_per_count = type.symbol == Symbol::kNone ? 1 : type.dims[0]};
  Tensor& planned = slot.output ? problem_.outputs[slot.index] : problem_.inputs[slot.index];
  planned = slot.tensor;
  planned.dims = type.Resolve(prepared_);

  slot.image = Dirt(slot.tensor.bytes() + 2 * kGuardBytes);
  std::byte* const data = slot.image.data() + kGuardBytes;
  if (contents.present()) contents.Encode(type.dtype, data);
  // A wild expert id would be ignored, so the first dead row of indices is a plausible one.
  if (contents.present() && !IsFloat(type.dtype) && slot.tensor.dims[0] > slot.live[0]) {
    std::memset(data + slot.live_bytes(), 0, slot.tensor.columns() * SizeOf(type.dtype));
  }
  slots_.push_back(std::move(slot));
}

bool Trial::idle() const {
  return std::ranges::any_of(slots_, [](const Slot& slot) { return slot.live[0] == 0; });
}

std::vector<Trial::Result> Trial::results() const {
  std::vector<Result> results;
  for (const Slot& slot : slots_) {
    if (slot.written) results.push_back({slot.name, slot.tensor.dtype});
  }
  return results;
}

StatusOr<Results> Trial::Run(Device& device, Stream& stream, const Choice& choice,
                             int launches) const {
  MOE_ASSIGN_OR_RETURN(const Kernel kernel, choice.Prepare(problem_));
  Placement placement(*this, device, stream);
  MOE_RETURN_IF_ERROR(placement.Create(kernel.workspace_bytes));

  Results first;
  for (int launch = 0; launch < launches; ++launch) {
    if (launch > 0) MOE_RETURN_IF_ERROR(placement.RestoreResults());
    MOE_RETURN_IF_ERROR(stream.Launch(kernel, placement.call()));
    MOE_ASSIGN_OR_RETURN(Results results, placement.FetchResults(choice.variant->writes_dead_rows));
    for (int i = 0; i < first.size(); ++i) {
      const std::optional<int64_t> at = FirstDifferentBits(first[i], results[i]);
      MOE_REQUIRE(!at, "two launches differ in ", slots_[i].name, ", first in row ",
                  *at / first[i].dims.Count(1), ", column ", *at % first[i].dims.Count(1));
    }
    first = std::move(results);
  }
  MOE_RETURN_IF_ERROR(placement.CheckTheRest());
  return first;
}

}  // namespace moe::probe
