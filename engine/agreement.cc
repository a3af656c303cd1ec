#include "engine/agreement.h"

#include <xxhash.h>

#include <array>
#include <utility>

namespace moe {
namespace {

struct Digest {
  uint64_t hash;
  std::array<char, 24> text;
};

struct Verdict {
  int64_t code;
  std::array<Digest, 6> terms;
  std::array<char, 496> message;
};

Status Compare(std::span<Verdict> all, size_t index, const Term& term) {
  for (Verdict& verdict : all) verdict.terms[index].text.back() = '\0';
  const Digest& first = all[0].terms[index];
  for (size_t rank = 1; rank < all.size(); ++rank) {
    const Digest& other = all[rank].terms[index];
    MOE_REQUIRE(other.hash == first.hash, "ranks 0 and ", rank, " disagree in ", term.name,
                term.shown ? Cat(": ", first.text.data(), " against ", other.text.data()) : "");
  }
  return OkStatus();
}

}  // namespace

Status Agree(Communicator* ranks, std::string_view what, const Status& status,
             std::initializer_list<Term> terms) {
  if (ranks == nullptr) return status;
  Verdict mine{static_cast<int64_t>(status.code()), {}, {}};
  MOE_REQUIRE(terms.size() <= mine.terms.size(), "too many terms in ", what);
  status.message().copy(mine.message.data(), mine.message.size() - 1);
  for (size_t index = 0; const Term& term : terms) {
    Digest& digest = mine.terms[index++];
    digest.hash = XXH3_64bits(term.value.data(), term.value.size());
    if (term.shown) term.value.copy(digest.text.data(), digest.text.size() - 1);
  }
  std::vector<Verdict> all(ranks->size());
  const Status gathered = GatherFromRanks<Verdict>(ranks, what, mine, all);
  MOE_RETURN_IF_ERROR(status);
  MOE_RETURN_IF_ERROR(gathered);
  for (size_t rank = 0; rank < all.size(); ++rank) {
    Verdict& verdict = all[rank];
    verdict.message.back() = '\0';
    if (verdict.code != 0)
      return {static_cast<absl::StatusCode>(verdict.code),
              Cat("rank ", rank, ": ", verdict.message.data())};
  }
  for (size_t index = 0; const Term& term : terms) MOE_RETURN_IF_ERROR(Compare(all, index++, term));
  return OkStatus();
}

Status AgreeOnRun(Communicator* ranks, const Status& status,
                  const std::map<std::string, Tensor, std::less<>>& inputs, bool record_routing,
                  std::string collectives) {
  if (ranks == nullptr || !status.ok()) return Agree(ranks, "starting a run", status);
  std::string shapes;
  std::string values;
  for (const auto& [name, tensor] : inputs) {
    shapes += Cat(name, " ", tensor.dtype, tensor.dims, " ");
    values += Cat(XXH3_64bits(tensor.data, tensor.dims.Count() * SizeOf(tensor.dtype)), " ");
  }
  return Agree(ranks, "starting a run", status,
               {{"the names, types or shapes of their inputs", std::move(shapes)},
                {"the values of their inputs", std::move(values)},
                {"recording the routing", record_routing ? "on" : "off", /*shown=*/true},
                {"the order of their collectives", std::move(collectives)}});
}

}  // namespace moe
