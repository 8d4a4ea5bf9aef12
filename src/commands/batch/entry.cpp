#include "commands/batch/entry.h"

#include "front/api/reading/fields.h"
#include "front/api/writing/json_text.h"

namespace relight::batch {
namespace {

// The engine's own seeds follow the order of arrival, which resuming changes.
void default_seed(json::object& body, int64_t seed) {
  json::value& given = body["seed"];
  if (given.is_null() || api::to_integer(given) == -1) given = seed;
}

Error error_in(const api::Response& response) {
  json::value body = *parse_json(response.body);
  api::Fields fields(body.at("error").as_object());
  return {.message = fields.get<std::string>("message", {}),
          .param = fields.get<std::string>("param", {})};
}

}  // namespace

Entry::Entry(const Line& line, std::string id, int64_t seed)
    : line_number_(line.number), id_(std::move(id)), post_(read(line, seed)) {}

Result<Post> Entry::read(const Line& line, int64_t seed) {
  if (line.too_long) return invalid_request("", "It is longer than --max-request-bytes.");
  json::value value = TRY(parse_json(line.text));
  if (!value.is_object()) return invalid_request("", "It must be one JSON object.");

  api::Fields fields(value.get_object());
  custom_id_ = fields.require<json::value>("custom_id");
  if (custom_id_.is_structured()) fields.fail("custom_id", "must be a string or a number");
  fields.one_of("method", {"POST", "post"});
  fields.require("url");
  std::string url =
      fields.one_of("url", {"/v1/chat/completions", "/v1/completions", "/v1/embeddings",
                            "/v1/responses", "/v1/messages", "/pooling", "/classify", "/score",
                            "/v1/score", "/rerank", "/v1/rerank", "/v2/rerank"});
  auto body = fields.require<json::object>("body");
  TRY(fields.check());

  default_seed(body, seed);
  if (json::value& id = body["request_id"]; id.is_null()) id = id_;
  return Post{.url = std::move(url), .body = to_json(std::move(body))};
}

std::string Entry::result_of(const api::Response& response) const {
  const std::string reply = fmt::format(R"({{"status_code":{},"request_id":"{}","body":{}}})",
                                        response.status, id_, response.body);
  if (response.status == 200) return result(reply, "null");
  return result(reply, describe("request_failed", error_in(response)));
}

std::string Entry::result_of_bad_line() const {
  return result("null", describe("invalid_line", post_.error()));
}

// Resuming relies on "id" coming first and "error" last.
std::string Entry::result(std::string_view response, std::string_view error) const {
  return fmt::format(R"({{"id":"{}","custom_id":{},"response":{},"error":{}}})", id_,
                     to_json(custom_id_), response, error);
}

std::string Entry::describe(std::string_view code, const Error& error) const {
  return api::Object()
      .add("code", code)
      .add("message", fmt::format("Line {}: {}", line_number_, error.message))
      .add("param", api::unless_empty(error.param))
      .add("line", line_number_)
      .take();
}

bool is_success(std::string_view result) { return result.ends_with(R"("error":null})"); }

}  // namespace relight::batch
