#pragma once

// Bindings for the settings that have a syntax of their own.

#include <optional>
#include <string>
#include <vector>

#include "common/options/flag.h"
#include "common/options/settings.h"

namespace relight::options {

Binding without_default(Binding binding);

Binding fraction(std::optional<double>& target);
Binding gibibytes(std::optional<int64_t>& bytes);
Binding json_texts(std::vector<std::string>& target);
Binding comma_separated(std::vector<std::string>& target);

Binding access_log_level(bool& access_log);
Binding chat_template(std::string& target);
Binding context_length(std::optional<int32_t>& target);
Binding conversion(ModelSettings& model);
Binding pooling_task(ModelSettings& model);
Binding cpu_list(std::vector<int>& target);
Binding hub_token(std::string& target);
Binding injected_faults(std::vector<std::string>& target);
Binding lora_modules(std::vector<LoraModule>& target);

}  // namespace relight::options
