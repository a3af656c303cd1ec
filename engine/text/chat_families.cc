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

// gpt-oss. Its opening, the model's own system message, is learnt, and a user's goes in the
// developer's turn, which releases end in two ways.
ChatStyle Harmony(std::string_view after_instructions) {
  return {.name = "harmony",
          .eos = "<|return|>",
          .system = {"<|start|>developer<|message|># Instructions\n\n",
                     Cat(after_instructions, "<|end|>")},
          .user = {"<|start|>user<|message|>", "<|end|>"},
          .assistant = {"<|start|>assistant<|channel|>final<|message|>", "<|end|>"},
          .generation_prompt = "<|start|>assistant",
          .last_closing = "<|return|>",
          .has_channels = true,
          .has_developer = true,
          .stop_tokens = {"<|return|>", "<|call|>", "<|endoftext|>"}};
}

// `gap` follows each role, and `opening` is what a new reply is made to begin with.
ChatStyle Glm(std::string_view gap, std::string_view empty_reasoning, std::string_view opening) {
  ChatStyle style = WithHeaders({.name = "glm",
                                 .eos = "<|endoftext|>",
                                 .empty_reasoning = std::string(empty_reasoning),
                                 .last_closing = "<|user|>",
                                 .stop_tokens = {"<|user|>", "<|observation|>"},
                                 .opening = "[gMASK]<sop>"},
                                "<|", Cat("|>", gap), "");
  style.generation_prompt = Cat("<|assistant|>", opening);
  return style;
}

ChatStyle DeepSeekV2() {
  return {.name = "deepseek",
          .bos = "<｜begin▁of▁sentence｜>",
          .eos = "<｜end▁of▁sentence｜>",
          .system = {"", "\n\n"},
          .user = {"User: ", "\n\n"},
          .assistant = {"Assistant: ", "{eos}"},
          .generation_prompt = "Assistant:"};
}

ChatStyle DeepSeekV3(std::string_view empty_reasoning, std::string_view opening) {
  ChatStyle style = DeepSeekV2();
  style.system = {};
  style.user = {"<｜User｜>", ""};
  style.assistant.before = "<｜Assistant｜>";
  style.generation_prompt = Cat(style.assistant.before, opening);
  style.empty_reasoning = empty_reasoning;
  return style;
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
      Harmony("\n\n"),
      Harmony(""),
      Glm("\n", "<think></think>\n", ""),  // 4.5 and 4.6
      Glm("", "</think>", "<think>"),      // 4.7
      DeepSeekV2(),
      DeepSeekV3("", ""),
      DeepSeekV3("", "<think>\n"),         // R1
      DeepSeekV3("</think>", "</think>"),  // V3.1
  };
}

}  // namespace moe::text
