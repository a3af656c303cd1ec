#include "serialization/hub/byte_tokenizer.h"

#include <algorithm>

#include "serialization/hub/companions.h"
#include "serialization/json.h"

namespace moe::hub {
namespace {

using nlohmann::json;
// Unlike a json that is made from a list of pairs, it does not leak if memory runs out.
using Object = json::object_t;

constexpr int kByteValues = 256;
constexpr const char* kEndOfText = "<|endoftext|>";

// A byte-level vocabulary spells a visible Latin-1 byte as itself, and the others from U+0100 on.
json VocabularyOfBytes() {
  json vocabulary = json::object();
  int next_stand_in = kByteValues;
  for (int byte = 0; byte < kByteValues; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int code = visible ? byte : next_stand_in++;
    const std::string utf8 = code < 0x80 ? std::string{static_cast<char>(code)}
                                         : std::string{static_cast<char>(0xC0 | (code >> 6)),
                                                       static_cast<char>(0x80 | (code & 0x3F))};
    vocabulary[utf8] = byte;
  }
  return vocabulary;
}

}  // namespace

void AddByteTokenizer(Checkpoint& checkpoint, int64_t vocabulary) {
  if (vocabulary < kByteValues || checkpoint.blobs.contains(kTokenizerFile)) return;
  const json bytes = Object{{"type", "ByteLevel"},
                            {"add_prefix_space", false},
                            {"trim_offsets", false},
                            {"use_regex", false}};
  json tokenizer =
      Object{{"version", "1.0"},
             {"added_tokens", json::array()},
             {"pre_tokenizer", bytes},
             {"decoder", bytes},
             {"model",
              Object{{"type", "BPE"}, {"vocab", VocabularyOfBytes()}, {"merges", json::array()}}}};
  json config = Object{{"tokenizer_class", "PreTrainedTokenizerFast"}};

  const auto stops = checkpoint.metadata.Ints("stop_tokens");
  const auto stop = std::ranges::find_if(stops, [](int64_t id) { return id >= kByteValues; });
  if (stop != stops.end()) {
    tokenizer["model"]["vocab"][kEndOfText] = *stop;
    tokenizer["added_tokens"].push_back(Object{{"id", *stop},
                                               {"content", kEndOfText},
                                               {"special", true},
                                               {"normalized", false},
                                               {"single_word", false},
                                               {"lstrip", false},
                                               {"rstrip", false}});
    config["eos_token"] = kEndOfText;
  }
  KeepBlob(checkpoint, kTokenizerFile, tokenizer.dump() + "\n");
  KeepBlob(checkpoint, kTokenizerConfigFile, config.dump(2) + "\n");
}

}  // namespace moe::hub
