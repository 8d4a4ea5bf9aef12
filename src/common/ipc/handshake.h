#pragma once

// How a connection from another host begins. Each side proves that it holds the shared secret, over
// both sides' fresh nonces. The host goes first, so a stranger learns nothing by calling.
//
//   front: Challenge
//   host:  JoinRequest              or a worker: TicketClaim, after which its link is open
//   front: Admission or Rejection

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "common/base/result.h"
#include "common/ipc/program.h"

namespace relight::ipc {

inline constexpr uint32_t kMaxHandshakeBytes = 1024;

struct Challenge {
  std::string nonce;
};
struct Admission {
  std::string proof;
  int64_t timeout_ms = 0;  // After this much silence the front gives the host up.
  // If it is what the last front said, this one has taken over, and wants the host's memory as it
  // is.
  std::string tenure;
};
struct Rejection {
  std::string reason;
  bool is_final = false;
};

using ToCaller = std::variant<Challenge, Admission, Rejection>;

struct JoinRequest {
  int32_t node_rank = 0;
  std::string build;
  std::string nonce;
  std::string proof;
};
struct TicketClaim {
  std::string ticket;
};

using FromCaller = std::variant<JoinRequest, TicketClaim>;

enum class Prover : uint8_t { kHost, kFront };

// Covers all of the request but its proof.
std::string prove(std::string_view secret, Prover prover, const Challenge& challenge,
                  const JoinRequest& request);

// In constant time.
bool secrets_match(std::string_view a, std::string_view b);

// 128 random bits in hexadecimal.
std::string random_token();

// The version, and a digest of the two programs.
Result<std::string> identify_build(const Program& keeper, const Program& worker);

}  // namespace relight::ipc
