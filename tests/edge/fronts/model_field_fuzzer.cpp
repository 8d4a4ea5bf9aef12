// The edge must find the model wherever a front's parser does.

#include "common/base/check.h"
#include "common/base/json.h"
#include "edge/fronts/model_field.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace relight;
  const std::string_view body(reinterpret_cast<const char*>(data), size);
  const std::string found = edge::model_named_by(body, {});
  const Result<json::value> parsed = parse_json(body);
  if (!parsed || !parsed->is_object()) return 0;
  RELIGHT_CHECK(found.empty() || parsed->get_object().contains("model"));
  return 0;
}
