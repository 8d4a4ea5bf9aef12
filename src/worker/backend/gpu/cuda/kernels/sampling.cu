#include "worker/backend/gpu/cuda/kernels/logits.cuh"
#include "worker/backend/gpu/cuda/kernels/sampling.h"

namespace relight::backend::cuda {
namespace {

// A row of logits with its highest entry.
struct Scores {
  Logits logits;
  Ranked best;
};

// A block's work on one draw, in the order that backend/batch.h gives.
class Drawer {
 public:
  __device__ explicit Drawer(const Sampling& sampling)
      : sampling_(sampling),
        task_(sampling.tasks[blockIdx.x]),
        raw_(row_of(static_cast<float*>(sampling.logits.data))),
        work_(row_of(sampling.work)) {}

  __device__ void run() const {
    Scores scores{raw_, 0};
    DrawResult result{.token = max(task_.scored_token, 0), .finite = finish_logits(scores.best)};
    if (result.finite && task_.scored_token == kNoToken) {
      Scores processed = edit(scores);
      result.token = task_.temperature == 0 ? ranked_index(processed.best) : sample(processed);
      if (reports_processed()) scores = processed;
    }
    if (result.finite && task_.logprobs != kNoLogprobs) report(scores, result);
    if (thread_index() != 0) return;
    sampling_.results[blockIdx.x] = result;
    if (task_.slot >= 0) sampling_.last_tokens[task_.slot] = result.token;
  }

 private:
  __device__ Logits row_of(float* rows) const {
    return {rows + blockIdx.x * sampling_.logits.stride, sampling_.logits.width};
  }

  __device__ bool reports_processed() const {
    return task_.logprobs != kNoLogprobs && (sampling_.mode == LogprobsMode::kProcessedLogprobs ||
                                             sampling_.mode == LogprobsMode::kProcessedLogits);
  }

  __device__ bool allows(Extent mask, int token) const {
    if (mask.count == 0) return true;
    return token / 32 < mask.count && (sampling_.masks[mask.first + token / 32] >> token % 32 & 1);
  }

  // Scales, caps and applies the grammar. Returns whether every logit was finite.
  __device__ bool finish_logits(Ranked& best) const {
    bool broken = false;
    raw_.for_each([&](int token, float product) {
      float logit = product * sampling_.scale;
      broken |= !isfinite(logit);
      if (sampling_.softcap != 0) logit = sampling_.softcap * tanhf(logit / sampling_.softcap);
      if (!allows(task_.grammar_mask, token)) logit = -INFINITY;
      if (logit != product) raw_.values[token] = logit;
      best = Max{}(best, ranked(logit, token));
    });
    best = block_reduce(best, Max{}, shared_memory<SearchScratch>().ranks);
    return __syncthreads_or(broken) == 0;
  }

  // Applies the allowed mask, biases and penalties, unless that bans every token.
  __device__ Scores edit(const Scores& raw) const {
    if (task_.allowed_mask.count == 0 && task_.edits.count == 0) return raw;
    raw_.for_each([&](int token, float logit) {
      work_.values[token] = allows(task_.allowed_mask, token) ? logit : -INFINITY;
    });
    __syncthreads();
    for (int i = thread_index(); i < task_.edits.count; i += thread_count()) {
      const LogitEdit edit = sampling_.edits[task_.edits.first + i];
      float logit = work_.values[edit.token] + edit.bias;
      if (edit.repeated) {
        logit = logit > 0 ? logit / task_.repetition_penalty : logit * task_.repetition_penalty;
      }
      if (edit.output_count > 0) {
        logit -= task_.frequency_penalty * edit.output_count + task_.presence_penalty;
      }
      work_.values[edit.token] = logit;
    }
    __syncthreads();
    const Ranked best = work_.highest();
    return ranked_value(best) == -INFINITY ? raw : Scores{work_, best};
  }

  // If processed scores are to be reported, leaves them in `scores`.
  __device__ Token sample(Scores& scores) const {
    const Logits logits = scores.logits;
    const float largest = ranked_value(scores.best);
    const auto likelihood = [&](float logit) {
      return logit == largest ? 1 : expf((logit - largest) / task_.temperature);
    };
    uint32_t cut = 0;
    const auto survives = [&](float logit) {
      return key_of(logit) >= cut && likelihood(logit) >= task_.min_p;
    };
    const auto weight = [&](float logit) { return survives(logit) ? likelihood(logit) : 0; };
    if (task_.top_k > 0 && task_.top_k < logits.size) {
      cut = logits.find_cut(task_.top_k, [](float) { return 1.0F; });
    }
    if (task_.top_p < 1) {
      cut = Max{}(cut, logits.find_cut(task_.top_p * logits.total(weight), weight));
    }
    const Token token = logits.find_crossing(task_.uniform * logits.total(weight), weight);
    if (reports_processed()) {
      logits.for_each([&](int each, float logit) {
        work_.values[each] = survives(logit) ? logit / task_.temperature : -INFINITY;
      });
      scores = {work_, work_.highest()};
    }
    return token;
  }

  __device__ void report(const Scores& scores, DrawResult& result) const {
    const Logits logits = scores.logits;
    float largest = 0;
    float log_sum = 0;
    if (task_.scored_token != kNoToken || sampling_.mode == LogprobsMode::kRawLogprobs ||
        sampling_.mode == LogprobsMode::kProcessedLogprobs) {
      largest = ranked_value(scores.best);
      log_sum = logf(logits.total([&](float logit) { return expf(logit - largest); }));
    }
    const float own = logits.values[result.token];
    result.logprob = own - largest - log_sum;
    result.rank = 1 + logits.total([&](float logit) { return logit > own ? 1.0F : 0.0F; });
    if (task_.logprobs == 0) return;

    // Everything above the cut is listed, and the lowest tokens at the cut fill the places left.
    int& appended = shared_memory<SearchScratch>().appended;
    if (thread_index() == 0) appended = 0;
    const uint32_t cut = logits.find_cut(task_.logprobs, [](float) { return 1.0F; });
    const float above =
        logits.total([&](float logit) { return key_of(logit) > cut ? 1.0F : 0.0F; });
    const int last_tie = logits.find_crossing(task_.logprobs - above - 1, [&](float logit) {
      return key_of(logit) == cut ? 1.0F : 0.0F;
    });
    logits.for_each([&](int token, float logit) {
      if (key_of(logit) < cut || (key_of(logit) == cut && token > last_tie)) return;
      sampling_.tops[task_.first_top + atomicAdd(&appended, 1)] = {token,
                                                                   logit - largest - log_sum};
    });
  }

  const Sampling& sampling_;
  const DrawTask task_;
  const Logits raw_;
  const Logits work_;
};

__global__ __launch_bounds__(kMaxThreads) void draw_kernel(Sampling sampling) {
  Drawer(sampling).run();
}

}  // namespace

void draw_tokens(const Sampling& sampling, cudaStream_t stream) {
  // find_crossing narrows its range by the number of warps, so there must be at least two.
  const int threads = threads_for(kWarp + ceil_div(sampling.logits.width, 32));
  launch(draw_kernel, {dim3(sampling.count), threads, sizeof(SearchScratch)}, stream, sampling);
}

}  // namespace relight::backend::cuda
