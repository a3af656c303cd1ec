#pragma once

#include <set>
#include <span>
#include <string>

#include "engine/text/jinja/expression.h"
#include "engine/text/jinja/tags.h"
#include "ops/base/status.h"

namespace moe::text::jinja {

// Stands for each '%' in the result of strftime_now, which leaves the date to be filled in later.
inline constexpr char kDateMark = '\x01';

// Runs the part of Jinja that chat templates use for plain conversations, in bounded time and
// memory. It serves only to recognise a template, and never sees a user's text. A tag is read when
// it is reached, so the branches for tools and documents may hold anything.
//
// Macros take positional, keyword and default arguments, and may call each other 8 deep.
//
// InvalidArgument means that the template called raise_exception; Unsupported, that we cannot run
// it. `sought` gains every string that the template looked for inside another.
StatusOr<std::string> Render(std::span<const Tag> tags, Value variables,
                             std::set<std::string>& sought);

}  // namespace moe::text::jinja
