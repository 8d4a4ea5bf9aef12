#pragma once

#include "front/text/templates/traits.h"
#include "front/text/templates/turns.h"

namespace relight::text {

// Merges and splits turns where the template would lose some of them, or would refuse or reorder
// those of a translated chat. Text then only ever joins the turn before it, so a conversation's
// next prompt starts as its last one did, and hits the prefix cache.
Turns regroup(Turns turns, const TemplateTraits& traits, bool translated);

}  // namespace relight::text
