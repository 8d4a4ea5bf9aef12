#pragma once

// The edge gives errors in the same shapes, so they are written in what both share.

#include "common/calls/response.h"  // IWYU pragma: export
