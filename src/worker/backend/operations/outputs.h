#pragma once

#include <initializer_list>

#include "common/base/sampling.h"
#include "worker/backend/operands.h"

namespace relight::backend {

// How rows leave a stage: as samples, as embeddings, or to the next stage.
class OutputOperations {
 public:
  virtual ~OutputOperations() = default;

  // Follows the step's last write to a cache. From here on a back end may leave out rows that are
  // neither drawn nor read by the pooling. Only the `live` activations are still to be read.
  virtual void keep_output_rows(std::initializer_list<Activations> /*live*/,
                                Pooling /*pooling*/ = Pooling::kAll) {}

  // Serves the batch's draws. Every rank of the last stage calls it; the first has the output.
  virtual void sample(Activations hidden, const Head& head) = 0;
  virtual void pool(Activations hidden, Pooling pooling) = 0;

  virtual void send_to_next_stage(Activations activations) = 0;
  virtual void receive_from_previous_stage(Activations activations) = 0;
};

}  // namespace relight::backend
