moe_library(text
  SOURCES
    added_tokens.cc bpe.cc byte_alphabet.cc decoder.cc detokenizer.cc fields.cc merges.cc
    normalizer.cc pattern.cc pipeline.cc post_processor.cc pre_tokenizer.cc replacement.cc
    tokenizer.cc unicode.cc utf8.cc vocabulary.cc
    chat.cc chat_families.cc chat_recognition.cc chat_style.cc reply.cc
    jinja/expression.cc jinja/operations.cc jinja/tags.cc jinja/template.cc
  DEPS
    moe_base moe_json absl::function_ref absl::hash
    nlohmann_json::nlohmann_json PkgConfig::moe_pcre2 PkgConfig::moe_utf8proc)
