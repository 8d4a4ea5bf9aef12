#pragma once

#include "front/api/reading/conversation.h"
#include "front/api/reading/fields.h"

namespace relight::api {

// Translates `system`, `messages` and `tools`, which are read together because blocks of the
// messages add and remove tools.
void read_blocks(Fields& body, Conversation& conversation);

}  // namespace relight::api
