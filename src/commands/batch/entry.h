#pragma once

// One line of the input, and the line that answers it.

#include <cstdint>
#include <string>

#include "commands/batch/line_reader.h"
#include "common/base/json.h"
#include "common/base/result.h"
#include "front/api/call.h"

namespace relight::batch {

struct Post {
  std::string url;
  std::string body;
};

class Entry {
 public:
  // `id` is its result's, and `seed` serves if the body has none.
  Entry(const Line& line, std::string id, int64_t seed);

  // What to ask of the service, or what is wrong with the line.
  const Result<Post>& post() const { return post_; }

  std::string result_of(const api::Response& response) const;
  std::string result_of_bad_line() const;

 private:
  Result<Post> read(const Line& line, int64_t seed);
  std::string result(std::string_view response, std::string_view error) const;
  std::string describe(std::string_view code, const Error& error) const;

  int64_t line_number_;
  std::string id_;
  json::value custom_id_;
  Result<Post> post_;
};

// Whether a line of results reports a success.
bool is_success(std::string_view result);

}  // namespace relight::batch
