// The built-in chat formats. Default system prompts, trimming, a leading BOS and the handling of
// reasoning are learnt from each template, and so need no entry of their own.

#include <string>
#include <utility>
#include <vector>

#include "engine/text/chat_style.h"

namespace moe::text {
namespace {

using SystemPlace = ChatStyle::SystemPlace;

// Every message has the same frame, with the name of its role between `open` and `close`.
ChatStyle WithHeaders(ChatStyle style, std::string_view open, std::string_view close,
                      const std::string& end) {
  style.system = {Cat(open, "system", close), end};
  style.user = {Cat(open, "user", close), end};
  style.assistant = {Cat(open, "assistant", close), end};
  style.generation_prompt = style.assistant.before;
  return style;
}

ChatStyle Granite() {
  return WithHeaders({.name = "granite",
                      .eos = "<|end_of_text|>",
                      .stop_tokens = {"<|end_of_text|>"},
                      .markup = {"<|tool_call|>"}},
                     "<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>\n");
}

// `opening` is what the reply is made to begin with.
ChatStyle ChatMl(std::string_view opening) {
  ChatStyle style = WithHeaders({.name = "chatml",
                                 .eos = "<|im_end|>",
                                 .stop_tokens = {"<|im_end|>", "<|endoftext|>"},
                                 .markup = {"<think>", "</think>", "<tool_call>", "</tool_call>",
                                            "<tool_response>", "</tool_response>"}},
                                "<|im_start|>", "\n", "<|im_end|>\n");
  style.generation_prompt += opening;
  return style;
}

ChatStyle Llama3() {
  return WithHeaders({.name = "llama3",
                      .bos = "<|begin_of_text|>",
                      .eos = "<|eot_id|>",
                      .stop_tokens = {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"}},
                     "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>");
}

ChatStyle Zephyr() {
  return WithHeaders({.name = "zephyr", .bos = "<s>", .eos = "</s>"}, "<|", "|>\n", "{eos}\n");
}

ChatStyle Tulu() {
  ChatStyle style = WithHeaders({.name = "tulu", .bos = "<|endoftext|>", .eos = "<|endoftext|>"},
                                "<|", "|>\n", "\n");
  style.assistant.after = "{eos}\n";
  return style;
}

// Mistral's releases differ in their spaces and in where the system message goes.
ChatStyle Mistral(ChatStyle::Turn user, ChatStyle::Turn assistant, SystemPlace place) {
  ChatStyle::Turn system = {"", "\n\n"};
  if (place == SystemPlace::kOwnTurn) {
    system = {user.before.ends_with(' ') ? "[SYSTEM_PROMPT] " : "[SYSTEM_PROMPT]",
              "[/SYSTEM_PROMPT]"};
  }
  return {.name = "mistral",
          .bos = "<s>",
          .eos = "</s>",
          .system = std::move(system),
          .user = std::move(user),
          .assistant = std::move(assistant),
          .system_place = place};
}

ChatStyle Llama2() {
  return {.name = "llama2",
          .bos = "<s>",
          .eos = "</s>",
          .system = {"<<SYS>>\n", "\n<</SYS>>\n\n"},
          .user = {"{bos}[INST] ", " [/INST]"},
          .assistant = {" ", " {eos}"},
          .system_place = SystemPlace::kInFirstUserTurn};
}

}  // namespace

std::vector<ChatStyle> BuiltInStyles() {
  return {
      Granite(),
      ChatMl(""),
      ChatMl("<think>\n"),
      ChatMl("<think>\n\n</think>\n\n"),
      Llama3(),
      Tulu(),
      Zephyr(),
      Llama2(),
      Mistral({" [INST] ", " [/INST]"}, {" ", "{eos}"}, SystemPlace::kInFirstUserTurn),
      Mistral({" [INST] ", " [/INST]"}, {" ", " {eos}"}, SystemPlace::kInFirstUserTurn),
      Mistral({"[INST] ", " [/INST]"}, {"", "{eos}"}, SystemPlace::kInFirstUserTurn),
      Mistral({"[INST] ", " [/INST]"}, {"", "{eos} "}, SystemPlace::kInFirstUserTurn),
      Mistral({"[INST] ", "[/INST]"}, {" ", "{eos}"}, SystemPlace::kInLastUserTurn),
      Mistral({"[INST] ", "[/INST]"}, {" ", "{eos}"}, SystemPlace::kOwnTurn),
      Mistral({"[INST]", "[/INST]"}, {"", "{eos}"}, SystemPlace::kInLastUserTurn),
      Mistral({"[INST]", "[/INST]"}, {"", "{eos}"}, SystemPlace::kOwnTurn),
  };
}

}  // namespace moe::text
