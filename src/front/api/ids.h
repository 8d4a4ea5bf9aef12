#pragma once

// What names and dates a reply. An id cannot be guessed, since it may fetch a stored response.
// Under a Journal::Scope both come from the journal, so that a new front gives the same.

#include <cstddef>
#include <cstdint>
#include <string>

namespace relight::api {

std::string random_hex(size_t digits);

int64_t unix_time();

}  // namespace relight::api
