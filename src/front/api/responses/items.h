#pragma once

#include <deque>
#include <string>
#include <string_view>

#include "front/api/reading/fields.h"
#include "front/api/responses/tools.h"
#include "front/text/chat.h"

namespace relight::api {

// Translates items to a chat's messages, and passes on the tools that they bring.
class ItemReader {
 public:
  ItemReader(text::Chat& chat, ResponsesTools& tools) : chat_(chat), tools_(tools) {}

  // Reads `input`, which is one text or a list of items.
  void read_input(Fields& body);

 private:
  void read_item(Fields& item);
  void read_message(Fields& item);
  void read_reasoning(Fields& item);
  void read_search_call(Fields& item);
  void read_search_output(Fields& item);
  void add_call(std::string_view id, std::string_view name, std::string_view arguments);
  json::object& assistant_turn(std::string_view needs_free_member);

  text::Chat& chat_;
  ResponsesTools& tools_;
  std::deque<std::string> open_searches_;  // The ids of those that came with no call_id.
};

// The request's `input` as the text of items, with commas between them and no brackets.
std::string input_items(const Fields& body);

}  // namespace relight::api
