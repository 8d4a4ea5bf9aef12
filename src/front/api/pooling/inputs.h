#pragma once

// What the routes that pool have in common. Python's binding reads the same fields.

#include <cstdint>
#include <string>
#include <string_view>

#include "front/api/reading/fields.h"
#include "front/api/routes.h"
#include "front/api/writing/generation.h"
#include "front/api/writing/json_text.h"
#include "front/request/request.h"
#include "front/request/scores.h"

namespace relight::api {

// The activation and the prompt.
void read_pooling_options(Fields& body, engine::Request& request);

// `task`, if it is there, must be the one that the model is served for.
void check_pooling_task(Fields& body, const engine::PoolingInfo& model);

// Makes it a kScore request. Each member is a text or a list of texts.
void read_pairs(Fields& body, std::string_view queries, std::string_view documents,
                engine::Request& request);

// A request for `input` or `messages`. It checks the body, so it comes after any other reading.
Result<engine::Request> read_texts_to_pool(const Context& context, std::string_view id_prefix,
                                           engine::Task task);

// For a reply that lists an entry for each text.
class ListWriter : public Writer {
 public:
  ListWriter(std::string id, std::string model) : id_(std::move(id)), model_(std::move(model)) {}

  void begin(engine::Accepted accepted) override;

 protected:
  Object usage() const;
  std::string envelope(const Array& data) const;

  std::string id_;
  std::string model_;
  int64_t prompt_tokens_ = 0;
  int32_t token_width_ = 0;
};

}  // namespace relight::api
