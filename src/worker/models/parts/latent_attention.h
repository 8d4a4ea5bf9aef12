#pragma once

// Multi-head latent attention, as DeepSeek introduced it.

#include <cstdint>
#include <memory>
#include <string>

#include "worker/models/network.h"

namespace relight::models {

struct LatentConfig {
  int32_t heads = 0;
  int32_t query_rank = 0;  // 0 if queries come straight from the stream.
  int32_t latent_size = 0;
  int32_t plain_size = 0;  // Of the part of a query or key that does not rotate.
  int32_t value_size = 0;
  float scale = 0;
  checkpoint::RopeConfig rope;
  bool biased = false;
};

LatentConfig read_latent_attention(const Loader& load);

std::unique_ptr<Block> load_latent_attention(Loader& load, int32_t layer,
                                             const LatentConfig& config, const std::string& module);

}  // namespace relight::models
