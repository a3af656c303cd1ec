// Parts: tokenizer_config.json, chat_template.jinja, and a message.

#include "engine/text/chat.h"
#include "serialization/json_value.h"
#include "tests/fuzz/target.h"
#include "tests/support/files.h"

namespace moe::fuzz {
namespace {

Tokenizer TokenizerNamed(std::string_view name) {
  return *Tokenizer::FromJson(
      test::ReadFile(test::Fixture(Cat("text/tokenizers/", name, ".json"))));
}

Status RunChatTemplate(std::string_view input) {
  static const Tokenizer plain = TokenizerNamed("qwen"), with_channels = TokenizerNamed("o200k");
  const Inputs parts = SplitParts(input, 3);
  MOE_ASSIGN_OR_RETURN(const ChatFormat format, ChatFormat::Recognise(parts[0], parts[1]));
  const Tokenizer& tokenizer = format.has_channels() ? with_channels : plain;
  const std::vector<Message> messages = {
      {"system", parts[2]}, {"user", parts[2]}, {"assistant", parts[2]}, {"user", "Why?"}};
  // Some formats have no place for a system message.
  const auto taken = std::span(messages).subspan(format.Encode(tokenizer, messages).ok() ? 0 : 1);
  MOE_RETURN_IF_ERROR(format.Encode(tokenizer, taken).status());
  MOE_ASSIGN_OR_RETURN(const Dialogue dialogue, format.EncodeDialogue(tokenizer, taken));
  Expect(dialogue.spoken.size() == dialogue.ids.size(), "each id has a mark");
  return OkStatus();
}

Inputs ChatTemplateSeeds() {
  const std::string message = "<think>\nHm.\n</think>\n\n Hello<|im_end|>";
  Inputs seeds;
  const auto expected = nlohmann::json::parse(test::ReadFile(test::Fixture("text/expected.json")));
  for (const auto& [name, chat] : expected.at("chats").items()) {
    const std::string source =
        test::ReadFile(test::Fixture(Cat("text/templates/", name, ".jinja")));
    seeds.push_back(JoinParts({chat.at("config").dump(), source, message}));
  }
  seeds.push_back(
      JoinParts({R"({"chat_template": [{"name": "default", "template": "{% for m in messages %})"
                 R"(<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %})"
                 R"({% if add_generation_prompt %}<|im_start|>assistant\n{{ '' }}{% endif %}"}],)"
                 R"("eos_token": {"content": "</s>"}, "limit": Infinity})",
                 "", message}));
  return seeds;
}

// Most changes to a template's bytes only break its syntax, so half of them go between its tokens.
void MutateChatTemplate(Mutator& mutator, std::string& input) {
  Inputs parts = SplitParts(input, 3);
  std::string& source = parts[1];
  const size_t gap = source.find(' ', mutator.Below(source.size() + 1));
  if (mutator.OneIn(10)) {
    mutator.Json(parts[0]);
  } else if (mutator.OneIn(10)) {
    mutator.Bytes(parts[2]);
  } else if (gap == std::string::npos || mutator.OneIn(2)) {
    mutator.Bytes(source);
  } else {
    const std::string operand = mutator.OneIn(2) ? mutator.Word() : Cat(mutator.Integer(1));
    const Inputs before = {" + ",  " - ",  " % ", " * ",   " ~ ",  " | ",  " in ",
                           " is ", " == ", " < ", " and ", " or ", " if ", ".",
                           "[",    "[:",   "[::", "[-",    "("};
    const std::string& joint = mutator.Pick(before);
    source.insert(gap, Cat(joint, operand, joint[0] == '[' ? "]" : joint[0] == '(' ? ")" : ""));
  }
  input = JoinParts(parts);
}

const Registration kChatTemplate({
    .name = "chat_template",
    .run = RunChatTemplate,
    .seeds = ChatTemplateSeeds,
    .mutate = MutateChatTemplate,
    .words = "{{ }} {% %} {%- -%} {# #} '' 'a' '\\u00e9' [] [1,2] {} none true loop.index0 "
             "loop.last range(9) namespace(a=1) split('') strip('a') lstrip() replace('','a') "
             "startswith('a') length trim tojson upper join default(1) list items() macro "
             "endmacro generation break strftime_now('%d') %Y %m %B",
});

}  // namespace
}  // namespace moe::fuzz
