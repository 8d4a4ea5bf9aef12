#pragma once

// The grammar of a reply with calls, derived from the same formats as its parser.

#include "common/base/result.h"
#include "front/text/constraint.h"
#include "front/text/reply_parser.h"
#include "front/text/tokenizer.h"

namespace relight::text {

struct ReplyRules {
  // Under Guidance::kCallsOrAnswer, what the reply may be if it makes no call. Null forces one.
  const Constraint* answer = nullptr;
  bool parallel = true;
  bool disable_any_whitespace = false;
};

// Binds what follows the reasoning, as `plan.guidance` says. A call names one of the plan's tools,
// and obeys that tool's schema if it is strict.
Result<Constraint> reply_constraint(const ReplyPlan& plan, const ReplyRules& rules,
                                    const Tokenizer& tokenizer);

}  // namespace relight::text
