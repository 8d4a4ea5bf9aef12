#pragma once

#include <string>
#include <string_view>

#include "common/base/json.h"

namespace relight::api {

// One message's content, as the parts of a text::Chat. Each dialect's blocks become parts here.
class Content {
 public:
  void add_text(std::string_view text);
  void add_tool_reference(std::string_view name);
  void add_picture(std::string_view url);

  bool empty() const { return parts_.empty(); }

  // A string, unless it takes more than one text to hold it.
  json::value take();

 private:
  json::array parts_;
};

// A message of that role, with nothing but content.
json::object chat_message(std::string_view role, json::value content);

json::object tool_result(std::string_view call_id, json::value content);

// An entry of an assistant message's tool_calls.
json::object tool_call(std::string_view id, std::string_view name, std::string_view arguments);

}  // namespace relight::api
