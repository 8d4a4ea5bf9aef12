#include "front/text/grammars/schema/formats.h"

#include <fmt/format.h>

#include <map>
#include <string>

namespace relight::text::schema {
namespace {

using Patterns = std::map<std::string, std::string, std::less<>>;

// Without the year 0 and leap seconds, which RFC 3339 allows and most readers refuse.
void add_times(Patterns& patterns) {
  const std::string year = R"((000[1-9]|00[1-9]\d|0[1-9]\d\d|[1-9]\d{3}))";
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string day =
      R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string date = fmt::format(R"(({0}-{1}|(\d\d{2}|{2}00)-02-29))", year, day, fourth);
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = fmt::format(R"({0}:[0-5]\d(\.\d{{1,9}})?(Z|[+-]{0}))", minute);
  const std::string hours = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  patterns["date"] = date;
  patterns["time"] = time;
  patterns["date-time"] = date + "T" + time;
  patterns["duration"] =
      fmt::format(R"(P(\d+W|{0}|(\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({0})?))", hours);
}

void add_hosts(Patterns& patterns) {
  const std::string byte = R"((1?[1-9]?\d|10\d|2[0-4]\d|25[0-5]))";
  const std::string ipv4 = fmt::format(R"({0}(\.{0}){{3}})", byte);
  const auto groups = [](int least, int most) {
    if (most == 0) return std::string();
    return fmt::format("({0}(:{0}){{{1},{2}}}){3}", "[0-9a-fA-F]{1,4}", std::max(least - 1, 0),
                       most - 1, least == 0 ? "?" : "");
  };
  std::string ipv6 = groups(8, 8);
  for (int before = 0; before < 8; ++before) {
    ipv6 += fmt::format("|{}::{}", groups(before, before), groups(0, 7 - before));
  }
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
  const std::string word = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+";
  patterns["ipv4"] = ipv4;
  patterns["ipv6"] = ipv6;
  patterns["ipvanyaddress"] = ipv4 + "|" + ipv6;
  patterns["hostname"] = fmt::format(R"({0}(\.{0})*)", label);
  patterns["email"] = fmt::format(R"({0}(\.{0})*@{1}(\.{1})+)", word, label);
}

// RFC 3986.
void add_addresses(Patterns& patterns) {
  const auto text = [](std::string_view more) {
    return fmt::format("([a-zA-Z0-9._~!$&'()*+,;={}-]|%[0-9a-fA-F]{{2}})", more);
  };
  const std::string segments = fmt::format("(/{}*)*", text(":@"));
  const std::string authority = fmt::format(R"(//({}*@)?({}*|\[({})\])(:\d*)?{})", text(":"),
                                            text(""), patterns["ipv6"], segments);
  const std::string rooted = fmt::format("/({}+{})?", text(":@"), segments);
  const std::string ending = fmt::format(R"((\?{0}*)?(#{0}*)?)", text(":@/?"));
  const auto paths = [&](std::string_view first_may_have) {
    return fmt::format("({}|{}|{}+{})?{}", authority, rooted, text(first_may_have), segments,
                       ending);
  };
  patterns["uri"] = "[a-zA-Z][a-zA-Z0-9+.-]*:" + paths(":@");
  patterns["uri-reference"] = patterns["uri"] + "|" + paths("@");
  patterns["json-pointer"] = "(/([^/~]|~[01])*)*";
}

// Numbered UUIDs and base64 are Pydantic's.
void add_codes(Patterns& patterns) {
  const auto uuid = [](std::string_view version, std::string_view variant) {
    return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]",
                       version, variant);
  };
  patterns["uuid"] = uuid("[0-9a-fA-F]", "[0-9a-fA-F]");
  for (int version = 1; version <= 8; ++version) {
    patterns[fmt::format("uuid{}", version)] = uuid(std::to_string(version), "[89abAB]");
  }
  const auto base64 = [](std::string_view digit) {
    return fmt::format("({0}{{4}})*({0}{{2}}==|{0}{{3}}=)?", digit);
  };
  patterns["base64"] = patterns["byte"] = base64("[a-zA-Z0-9+/]");
  patterns["base64url"] = base64("[a-zA-Z0-9_-]");
}

Patterns make_patterns() {
  Patterns patterns;
  add_times(patterns);
  add_hosts(patterns);
  add_addresses(patterns);
  add_codes(patterns);
  for (const auto& [wider, narrower] :
       {std::pair{"iri", "uri"}, std::pair{"url", "uri"}, std::pair{"idn-email", "email"},
        std::pair{"iri-reference", "uri-reference"}, std::pair{"idn-hostname", "hostname"}}) {
    patterns[wider] = patterns[narrower];
  }
  for (auto& [format, pattern] : patterns) pattern = fmt::format("^({})$", pattern);
  for (const char* free : {"binary", "password", "path", "file-path", "directory-path"}) {
    patterns[free] = "";
  }
  return patterns;
}

}  // namespace

std::optional<std::string_view> pattern_of_format(std::string_view format) {
  static const Patterns patterns = make_patterns();
  const auto found = patterns.find(format);
  if (found == patterns.end()) return std::nullopt;
  return found->second;
}

}  // namespace relight::text::schema
