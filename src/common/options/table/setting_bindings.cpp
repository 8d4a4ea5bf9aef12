#include "common/options/table/setting_bindings.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "common/base/files/file.h"
#include "common/base/text.h"
#include "common/options/bindings.h"
#include "common/options/words.h"
#include "common/protocol/injected_fault.h"

namespace relight::options {
namespace {

using Assign = decltype(Binding::assign);

Binding one_value(std::string_view placeholder, Assign assign) {
  return {.placeholder = std::string(placeholder), .assign = std::move(assign)};
}

// The items of a list, given as words or as one JSON array.
Result<json::array> to_items(const Given& given) {
  if (given.value.is_array()) return given.value.get_array();
  if (!given.value.is_string() || !given.value.get_string().starts_with('[')) {
    return json::array(1, given.value);
  }
  const Result<json::value> parsed = parse_json(given.value.get_string());
  if (!parsed) return wrong_value(given, R"(a JSON list, such as '["a", "b"]')");
  return parsed->get_array();
}

Result<LoraModule> to_lora_module(const Given& given) {
  LoraModule adapter;
  if (given.value.is_string() && !given.value.get_string().starts_with('{')) {
    const std::string_view pair = given.value.get_string();
    if (const size_t equals = pair.find('='); equals != std::string_view::npos) {
      adapter = {std::string(pair.substr(0, equals)), std::string(pair.substr(equals + 1))};
    }
  } else {
    TRY(fields({{"name", text(adapter.name)},
                {"path", text(adapter.path)},
                {"base_model_name", no_effect(Shape::kValue)}})
            .assign(given));
  }
  if (adapter.name.empty() || adapter.path.empty()) return wrong_value(given, "NAME=PATH");
  return adapter;
}

Result<std::vector<int>> to_cpus(const Given& given) {
  std::string ranges = TRY(to_text(given));
  if (ranges == "auto" || ranges == "all" || ranges == "nobind") return std::vector<int>();
  // vLLM separates the ranks' lists with bars. Relight splits the whole list evenly, in order.
  std::ranges::replace(ranges, '|', ',');
  std::vector<int> cpus;
  for (const std::string_view range : split(ranges, ',')) {
    const size_t dash = range.find('-');
    const auto bound = [&](std::string_view digits) {
      return to_integer({given.name, json::string(digits)}, 0, CPU_SETSIZE - 1);
    };
    const Result<int64_t> first = bound(range.substr(0, dash));
    const Result<int64_t> last =
        dash == std::string_view::npos ? first : bound(range.substr(dash + 1));
    if (!first || !last || *first > *last) return wrong_value(given, "a list such as 0-7,16-23");
    for (int cpu = static_cast<int>(*first); cpu <= *last; ++cpu) {
      if (std::ranges::find(cpus, cpu) == cpus.end()) cpus.push_back(cpu);
    }
  }
  return cpus;
}

}  // namespace

Binding without_default(Binding binding) {
  binding.default_text.clear();
  return binding;
}

Binding fraction(std::optional<double>& target) {
  return one_value("X", [&target](const Given& given) -> Result<void> {
    const Result<double> share = to_number(given, 0, 1);
    if (!share || *share == 0) return wrong_value(given, "a number above 0 and at most 1");
    target = *share;
    return {};
  });
}

Binding gibibytes(std::optional<int64_t>& bytes) {
  return one_value("GIB", [&bytes](const Given& given) -> Result<void> {
    // 0 means "not set" in vLLM.
    const double size = TRY(to_number(given, 0, 1e6));
    if (size > 0) bytes = std::llround(size * 0x1p30);
    return {};
  });
}

Binding json_texts(std::vector<std::string>& target) {
  Binding binding = texts(target);
  binding.placeholder = "JSON";
  binding.assign = [&target](const Given& given) -> Result<void> {
    auto items = TRY(to_items(given));
    target = TRY(to_texts({given.name, std::move(items)}));
    return {};
  };
  return binding;
}

Binding comma_separated(std::vector<std::string>& target) {
  return one_value("A,B", [&target](const Given& given) -> Result<void> {
    for (std::string list : TRY(to_texts(given))) {
      std::erase(list, ' ');
      for (const std::string_view item : split(list, ',')) target.emplace_back(item);
    }
    return {};
  });
}

Binding access_log_level(bool& access_log) {
  constexpr size_t kInfo = 2;
  return detail::choice("info", {"trace", "debug", "info", "warning", "error", "critical"},
                        [&access_log](size_t level) { access_log = access_log && level <= kInfo; });
}

Binding chat_template(std::string& target) {
  return one_value("FILE", [&target](const Given& given) -> Result<void> {
    target = TRY(to_text(given));
    std::error_code ignored;
    const bool is_template = target.find_first_of("{}\n") != std::string::npos;
    if (target.empty() || (is_template && !std::filesystem::exists(target, ignored))) return {};
    Result<std::string> contents = read_text_file(target);
    if (!contents) return configuration_error("{}: {}", given.name, contents.error().message);
    if (contents->empty()) return configuration_error("{}: {} is empty.", given.name, target);
    target = *std::move(contents);
    return {};
  });
}

Binding context_length(std::optional<int32_t>& target) {
  return one_value("N", [&target](const Given& given) -> Result<void> {
    const std::string word = lower_case(TRY(to_text(given)));
    const bool automatic = word == "auto" || word == "-1";
    target = automatic ? kUnlimited : TRY(to_integer(given, 1, 1 << 30));
    return {};
  });
}

Binding conversion(ModelSettings& model) {
  return detail::choice("auto", {"embed", "classify", "auto", "none"}, [&model](size_t index) {
    if (index > 1) return;
    model.runner = Runner::kPooling;
    model.classifies = index == 1;
  });
}

Binding pooling_task(ModelSettings& model) {
  return detail::choice("", {"embed", "classify", "token_embed", "token_classify"},
                        [&model](size_t index) {
                          model.classifies = index % 2 == 1;
                          if (index > 1) model.pooling = Pooling::kAll;
                        });
}

Binding cpu_list(std::vector<int>& target) {
  return one_value("CPUS", [&target](const Given& given) -> Result<void> {
    target = TRY(to_cpus(given));
    return {};
  });
}

Binding hub_token(std::string& target) {
  return {.shape = Shape::kOptionalValue,
          .placeholder = "TOKEN",
          .assign = [&target](const Given& given) -> Result<void> {
            // True asks for the stored token, which is the default.
            if (std::string token = TRY(to_text(given)); !parse_bool(token))
              target = std::move(token);
            return {};
          }};
}

Binding injected_faults(std::vector<std::string>& target) {
  return {.shape = Shape::kRepeated,
          .placeholder = "KIND=N",
          .assign = [&target](const Given& given) -> Result<void> {
            for (const json::value& item : TRY(to_items(given))) {
              target.push_back(TRY(to_text({given.name, item})));
              TRY(protocol::parse_injected_fault(target.back()));
            }
            return {};
          }};
}

Binding lora_modules(std::vector<LoraModule>& target) {
  return {.shape = Shape::kList,
          .placeholder = "NAME=PATH...",
          .assign = [&target](const Given& given) -> Result<void> {
            for (const json::value& item : TRY(to_items(given))) {
              if (item.is_string() && item.get_string().empty()) continue;
              target.push_back(TRY(to_lora_module({given.name, item})));
            }
            return {};
          }};
}

}  // namespace relight::options
