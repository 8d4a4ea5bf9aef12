// Random bytes are rarely a request, so the input is a list of edits to one of fuzz_seeds.json: a
// byte that picks it, a byte of settings, the edits and, after a NUL, the model's reply.

#include "common/base/check.h"
#include "common/base/utf8.h"
#include "front/api/routes.h"
#include "tests/front/api/fake_engine.h"

namespace relight::api {
namespace {

options::Settings make_settings(uint8_t bits) {
  options::Settings settings;
  settings.chat.trust_request_chat_template = true;
  settings.chat.tool_strict_level = static_cast<options::ToolStrictLevel>(bits / 8 % 3);
  return settings;
}

text::ParserNames make_parsers(uint8_t bits) {
  constexpr std::string_view kToolParsers[] = {"hermes", "qwen3_coder", "gemma4", "llama3_json"};
  if ((bits & 4) != 0) return {"openai"};
  return {(bits & 1) != 0 ? kToolParsers[bits / 64] : "", (bits & 2) != 0 ? "qwen3" : ""};
}

// Users' JSON is repeated a few levels down, so a reply may nest deeper than a request may.
void check_json(std::string_view text) {
  const Result<json::value> parsed = parse_json(text);
  RELIGHT_CHECK(parsed || parsed.error().message.find("too deep") != std::string::npos);
}

void check_events(std::string_view stream) {
  for (size_t end = 0; (end = stream.find('\n')) != stream.npos; stream.remove_prefix(end + 1)) {
    if (stream.starts_with("data: {")) check_json(stream.substr(6, end - 6));
  }
}

void check(const Response& response) {
  RELIGHT_CHECK(response.status < 500);
  if (response.content_type == kJsonType) check_json(response.body);
}

const json::object& seeds() {
  static const json::object file = *read_json_object("tests/front/api/fuzz_seeds.json");
  return file;
}

class Choices {
 public:
  explicit Choices(std::string_view bytes) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }
  uint8_t byte() { return empty() ? 0 : take(1).front(); }
  std::string_view text() { return take(byte()); }

  template <typename List>
  auto& among(List& list) {
    return list[byte() % list.size()];
  }

 private:
  std::string_view take(size_t count) {
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view bytes_;
};

void list_values(json::value& value, std::vector<json::value*>& values) {
  values.push_back(&value);
  if (json::array* items = value.if_array()) {
    for (json::value& item : *items) list_values(item, values);
  } else if (json::object* members = value.if_object()) {
    for (json::key_value_pair& member : *members) list_values(member.value(), values);
  }
}

json::value& any_part(json::value& value, Choices& choices) {
  std::vector<json::value*> values;
  list_values(value, values);
  return *choices.among(values);
}

void edit(json::value& body, Choices& choices) {
  json::value& target = any_part(body, choices);
  json::value donor = choices.among(seeds().at("requests").as_array()).at("body");
  switch (choices.byte() % 5) {
    case 0:
      target = choices.among(seeds().at("odd_values").as_array());
      break;
    case 1:
      target = any_part(donor, choices);
      break;
    case 2:
      target = choices.text();
      break;
    case 3:
      if (const Result<json::value> parsed = parse_json(choices.text())) target = *parsed;
      break;
    default:
      if (json::object* members = target.if_object()) {
        const json::object& offered = donor.as_object();
        const json::key_value_pair& member = offered.begin()[choices.byte() % offered.size()];
        members->insert_or_assign(member.key(), member.value());
      }
  }
}

void fuzz(std::string_view input) {
  const size_t end = std::min(input.find('\0'), input.size());
  Choices choices(input.substr(0, end));
  const json::value& seed = choices.among(seeds().at("requests").as_array());
  const uint8_t bits = choices.byte();
  const options::Settings settings = make_settings(bits);
  json::value body = seed.at("body");
  for (int edits = 0; edits < 16 && !choices.empty(); ++edits) edit(body, choices);

  FakeEngine engine;
  engine.set_parsers(make_parsers(bits));
  if (end < input.size()) engine.set_script({.text = to_valid_utf8(input.substr(end + 1))});
  const Route& route = *find_route("POST", seed.at("path").as_string()).route;
  Answer answer = Service(engine, settings).answer(route, {.body = to_json(body)});
  auto* generation = std::get_if<Generation>(&answer);
  if (generation == nullptr) return check(std::get<Response>(answer));
  generation->collect();
  const auto output = generation->render();
  if (const auto* piece = std::get_if<Piece>(&output)) return check_events(piece->bytes);
  check(std::get<Response>(output));
}

}  // namespace
}  // namespace relight::api

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  relight::api::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
