#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "cli/data/rows.h"
#include "engine/engine.h"

namespace moe::cli {

// Turns a line of JSON Lines into a document, in any of the spellings of docs/train-command.md.
class RecordReader {
 public:
  explicit RecordReader(const Checkpoint& checkpoint);

  // Throws the cause alone, without the file and the line.
  Document Read(std::string_view line) const;

 private:
  const Tokenizer& tokenizer() const;
  Document FromIds(const nlohmann::json& record) const;
  Document FromText(const std::string& text) const;
  Document FromPair(const nlohmann::json& record, const std::string& prompt,
                    const std::string& reply) const;
  Document FromMessages(const nlohmann::json& record,
                        const std::vector<const nlohmann::json*>& lists) const;
  Document FromDialogue(const std::vector<Message>& messages,
                        const std::vector<bool>& learnt) const;
  void AddEnd(Tokens& ids) const;

  Result<Tokenizer> tokenizer_;  // Ids need none, so its error waits for text.
  CheckpointInfo info_;
};

}  // namespace moe::cli
