#include "common/calls/messages.h"

#include "common/protocol/codec.h"

RELIGHT_DEFINE_CODEC(relight::calls::Version);
RELIGHT_DEFINE_CODEC(relight::calls::ToFront);
RELIGHT_DEFINE_CODEC(relight::calls::Batch);
RELIGHT_DEFINE_CODEC(relight::calls::EstateRequest);
RELIGHT_DEFINE_CODEC(relight::calls::EstateAnswer);
