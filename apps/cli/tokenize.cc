#include "cli/commands.h"
#include "cli/console.h"
#include "cli/models.h"

namespace moe::cli {

void Tokenize(const TokenizeOptions& options) {
  const Tokenizer tokenizer = Tokenizer::Create(OpenModel(options.model)).value();
  const Tokens ids = tokenizer.Encode(ReadAll("-"), {.parse_special = !options.plain}).value();
  std::ostringstream array;
  for (size_t i = 0; i < ids.size(); ++i) array << (i > 0 ? ", " : "") << ids[i];
  Print("[", array.view(), "]\n");
}

}  // namespace moe::cli
