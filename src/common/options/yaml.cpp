#include "common/options/yaml.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "common/base/file.h"
#include "common/options/words.h"

namespace relight::options {
namespace {

// Aliases let a short file describe a huge tree, or an endless one.
constexpr int kMostNodes = 100'000;

class Converter {
 public:
  Result<json::value> convert(const YAML::Node& node, int depth, bool typed) {
    if (++nodes_ > kMostNodes || depth > kMaxJsonDepth) {
      return configuration_error("it is too large or too deeply nested");
    }
    if (node.IsSequence()) {
      json::array items;
      for (const YAML::Node& item : node) items.push_back(TRY(convert(item, depth + 1, typed)));
      return json::value(std::move(items));
    }
    if (node.IsMap()) {
      json::object members;
      for (const auto& member : node) {
        if (!member.first.IsScalar()) return configuration_error("a key is not a name");
        json::value value = TRY(convert(member.second, depth + 1, depth > 0));
        members.insert_or_assign(member.first.Scalar(), std::move(value));
      }
      return json::value(std::move(members));
    }
    if (!node.IsScalar()) return json::value();
    const bool quoted = node.Tag() == "!";
    return typed && !quoted ? typed_scalar(node.Scalar()) : json::string(node.Scalar());
  }

 private:
  int nodes_ = 0;
};

Result<json::value> parse_yaml(std::string text) {
  // YAML ends a line at a lone CR too. yaml-cpp does not, and lets a comment swallow the file.
  std::ranges::replace(text, '\r', '\n');
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(text);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1) return configuration_error("it holds more than one document");
    return documents.empty() ? json::value() : Converter().convert(documents[0], 0, false);
  } catch (const YAML::Exception& error) {
    return configuration_error("{} at line {}", error.msg, error.mark.line + 1);
  }
}

}  // namespace

Result<json::object> read_yaml_flags(const std::filesystem::path& path) {
  const Result<std::string> text = read_text_file(path);
  if (!text) return configuration_error("{}", text.error().message);
  const Result<json::value> parsed = parse_yaml(*text);
  if (!parsed) {
    return configuration_error("Cannot read {} as YAML: {}.", path.string(),
                               parsed.error().message);
  }
  if (parsed->is_null()) return json::object();
  if (!parsed->is_object()) {
    return configuration_error("{} must hold lines such as 'max-model-len: 4096'.", path.string());
  }
  return parsed->get_object();
}

json::value typed_scalar(std::string_view word) {
  if (Result<json::value> parsed = parse_json(word)) return *std::move(parsed);
  const std::string lower = lower_case(word);
  if (lower == "true" || lower == "false") return json::value(lower == "true");
  return json::string(word);
}

}  // namespace relight::options
