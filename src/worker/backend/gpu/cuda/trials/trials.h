#pragma once

#include <map>
#include <set>
#include <string>

#include "common/base/function_ref.h"
#include "worker/backend/device.h"
#include "worker/backend/gpu/cuda/trials/workbench.h"

namespace relight::backend::cuda {

// The kernels that the tests' stand-in cannot run, each of which has a plain one to fall back on.
enum class FastPath : uint8_t { kAttention, kExperts, kInt4, kFp8 };

// Tries such kernels at start-up, on the model's own shapes. The vault keeps the outcomes, so a
// recovery repeats none, and every worker of a rank makes the same choices.
class Trials {
 public:
  // RELIGHT_CUDA_PLAIN names the paths that are not to be tried or used.
  static Result<Trials> create(const Card& card, const BackendServices& services);

  // Whether the path may be used for `what`. The log gets the reason if `trial` fails, and this
  // itself fails only if that leaves the card unusable.
  Result<bool> passes(FastPath path, const std::string& what,
                      FunctionRef<Result<void>(Workbench&)> trial);

  // Empty, or words to follow the card's description that name the paths which failed.
  std::string describe() const;

  // What `find` gave the first worker to ask under this name.
  Result<uint32_t> remember(const std::string& name,
                            FunctionRef<Result<uint32_t>(Workbench&)> find);

 private:
  Trials(const Card& card, const BackendServices& services) : card_(card), services_(services) {}

  const Card& card_;
  BackendServices services_;
  std::set<FastPath> refused_;
  std::set<std::string_view> failed_;
  std::map<std::string, uint32_t> outcomes_;
};

}  // namespace relight::backend::cuda
