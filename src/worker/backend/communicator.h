#pragma once

#include <cstddef>
#include <span>

#include "common/base/result.h"

namespace relight::backend {

// Moves bytes among the ranks of one group, in the memory of the back end that made it. The members
// of a pipeline stage are numbered by their tensor-parallel rank.
//
// A failure is sticky: later calls do nothing, and `status` reports it. The group is then replaced.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Within this stage. `all` gets every member's `mine`, in rank order. Sums are made from this, by
  // adding in that order, because a ring's order would depend on a value's place in the buffer.
  virtual void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) = 0;

  // To and from the rank of the same number in the neighbouring stage.
  virtual void send_to_next_stage(std::span<const std::byte> bytes) = 0;
  virtual void receive_from_previous_stage(std::span<std::byte> bytes) = 0;

  virtual Result<void> status() = 0;
};

}  // namespace relight::backend
