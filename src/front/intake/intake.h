#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>

#include "common/base/result.h"
#include "common/options/settings.h"
#include "front/deployment/adapters.h"
#include "front/deployment/deployment.h"
#include "front/deployment/served_model.h"
#include "front/intake/job.h"
#include "front/intake/pictures.h"
#include "front/intake/prompt_encoder.h"
#include "front/intake/sampling_rules.h"
#include "front/request/request.h"
#include "front/text/grammar.h"

namespace relight::engine {

// Checks a request and turns it into a Job, so that nothing bad reaches a worker. It may be used
// from any thread, and may take long: it renders, tokenizes and compiles.
class Intake {
 public:
  Intake(const options::Settings& settings, const ServedModel& model, const Deployment& deployment,
         const Adapters& adapters, const Budget& budget);

  // The request must have an account, to which the job is charged.
  Result<Job> prepare(const Request& request, int32_t context);
  // How long compiling its grammar may take, as the bytes of text that would take as long to
  // tokenize. It is quick.
  int64_t effort_of_grammar(const Request& request) const;

  const PromptEncoder& encoder() const { return encoder_; }
  const PictureIntake& pictures() const { return pictures_; }

 private:
  Result<void> prepare_generation(const Request& request, int32_t context, Job& job);
  Result<void> prepare_pooling(const Request& request, int32_t context, Job& job) const;
  Result<int32_t> resolve_max_tokens(const Request& request, int32_t context) const;
  Result<void> encode_prompts(const Request& request, const PromptRoom& room, Job& job) const;
  Result<std::optional<text::Matcher>> compile(const Request& request);
  std::string salt_for(const Request& request) const;
  uint64_t seed_for(const Sampling& sampling);

  const options::Settings& settings_;
  const ServedModel& model_;
  const Deployment& deployment_;
  const Adapters& adapters_;
  const PromptEncoder encoder_;
  const PictureIntake pictures_;
  const SamplingRules rules_;
  const text::GrammarCompiler grammars_;
  std::atomic<uint64_t> seeds_given_ = 0;
  mutable std::mutex mutex_;
  std::deque<uint64_t> lately_compiled_;  // Fingerprints, of grammars that are likely to be cached.
};

}  // namespace relight::engine
