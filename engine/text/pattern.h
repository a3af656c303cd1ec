#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "ops/base/status.h"

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;
struct pcre2_real_match_context_8;

namespace moe::text {

// A regular expression that matches as it would in the `tokenizers` library, which uses Oniguruma.
class Pattern {
  struct Free {
    void operator()(pcre2_real_code_8* code) const;
    void operator()(pcre2_real_match_data_8* data) const;
    void operator()(pcre2_real_match_context_8* context) const;
  };

 public:
  // One thread's working memory. It holds nothing between matches, so nested searches may share it.
  class Scratch {
   public:
    Scratch();

   private:
    friend class Pattern;
    std::unique_ptr<pcre2_real_match_data_8, Free> data_;
    std::unique_ptr<pcre2_real_match_context_8, Free> context_;
  };

  // Syntax that Oniguruma and PCRE2 read differently is Unsupported.
  static StatusOr<Pattern> Regex(std::string_view source);
  static StatusOr<Pattern> Literal(std::string_view text);

  // Visits the byte range of each match in valid UTF-8, in order, until `visit` fails.
  Status ForEachMatch(std::string_view text, Scratch& scratch,
                      absl::FunctionRef<Status(size_t begin, size_t end)> visit) const;

 private:
  static StatusOr<Pattern> Compile(std::string_view source, bool literal);

  std::unique_ptr<pcre2_real_code_8, Free> code_;
  bool literal_ = false;
};

}  // namespace moe::text
