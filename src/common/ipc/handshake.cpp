#include "common/ipc/handshake.h"

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <array>
#include <span>

#include "common/base/check.h"
#include "common/base/memory/host_memory.h"
#include "common/base/version.h"
#include "common/protocol/codec.h"

namespace relight::ipc {
namespace {

std::string to_hex(std::span<const unsigned char> bytes) {
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

std::string hmac(std::string_view key, std::span<const std::byte> message) {
  std::array<unsigned char, 32> digest{};
  RELIGHT_CHECK(::HMAC(::EVP_sha256(), key.data(), static_cast<int>(key.size()),
                       reinterpret_cast<const unsigned char*>(message.data()), message.size(),
                       digest.data(), nullptr) != nullptr);
  return to_hex(digest);
}

}  // namespace

std::string prove(std::string_view secret, Prover prover, const Challenge& challenge,
                  const JoinRequest& request) {
  JoinRequest covered = request;
  covered.proof.clear();
  const std::string message =
      protocol::encode(prover) + protocol::encode(challenge) + protocol::encode(covered);
  return hmac(secret, std::as_bytes(std::span(message)));
}

bool secrets_match(std::string_view a, std::string_view b) {
  return a.size() == b.size() && ::CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string random_token() {
  std::array<unsigned char, 16> bytes{};
  RELIGHT_CHECK(::RAND_bytes(bytes.data(), bytes.size()) == 1);
  return to_hex(bytes);
}

Result<std::string> identify_build(const Program& keeper, const Program& worker) {
  std::string digest(version());
  for (const Program* program : {&keeper, &worker}) {
    if (program->fd() < 0) return configuration_error("{} is missing.", program->path().string());
    digest = hmac(digest, TRY(Mapping::of(program->fd(), Access::kReadOnly)).bytes());
  }
  return fmt::format("{}+{:.12}", version(), digest);
}

}  // namespace relight::ipc

RELIGHT_DEFINE_CODEC(relight::ipc::ToCaller);
RELIGHT_DEFINE_CODEC(relight::ipc::FromCaller);
