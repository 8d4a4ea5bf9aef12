#pragma once

// The requests that a benchmark sends. One seed always gives the same ones.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/sampling.h"
#include "common/options/flag.h"
#include "front/text/tokenizer.h"

namespace relight::bench {

enum class Dataset : uint8_t { kRandom, kPrefixRepetition, kShareGpt, kCustom };

struct WorkloadSettings {
  std::optional<Dataset> dataset;
  std::string path;
  int32_t prompts = 1000;
  uint64_t seed = 0;
  bool shuffle = true;

  // Each has a default that depends on the dataset.
  std::optional<int32_t> input_length;
  std::optional<int32_t> output_length;
  std::optional<int32_t> prefix_length;
  int32_t prefixes = 10;
  double range_ratio = 0;

  Dataset chosen_dataset() const {
    return dataset.value_or(path.empty() ? Dataset::kRandom : Dataset::kShareGpt);
  }
};

options::FlagGroup workload_flags(WorkloadSettings& settings);

struct Task {
  std::string prompt;
  std::vector<Token> tokens;  // Of the prompt, with those that the model adds around a text.
  int32_t output_length = 0;

  bool operator==(const Task&) const = default;
};

Result<std::vector<Task>> make_workload(const WorkloadSettings& settings,
                                        const text::Tokenizer& tokenizer);

}  // namespace relight::bench
