#include "worker/loop/collectives/gloo_communicator.h"

#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include <cstring>
#include <map>
#include <stdexcept>
#include <vector>

#include "common/base/function_ref.h"
#include "common/protocol/messages.h"

namespace relight::worker {
namespace {

using namespace std::chrono_literals;

// A peer may be in a long step. The front knows whether it is making progress, and Gloo does not.
constexpr std::chrono::milliseconds kNoDeadline = 24h;

enum Tag : uint8_t { kGather, kPipeline };

// Gloo reports every failure by throwing.
Result<void> catching(FunctionRef<void()> action) {
  try {
    action();
    return {};
  } catch (const std::exception& failure) {
    return make_error(ErrorKind::kUnavailable, "lost a rank on another host: {}", failure.what());
  }
}

class FrontStore final : public gloo::rendezvous::Store {
 public:
  explicit FrontStore(ipc::Channel& front) : front_(front) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    front_.send(protocol::FromWorker{protocol::PeerNote{key, {data.begin(), data.end()}}});
  }

  std::vector<char> get(const std::string& key) override {
    while (!notes_.contains(key)) {
      const Result<protocol::ToWorker> message = front_.await<protocol::ToWorker>();
      if (!message) throw std::runtime_error(message.error().message);
      const auto& note = std::get<protocol::PeerNote>(*message);
      notes_[note.key].assign(note.value.begin(), note.value.end());
    }
    return notes_.at(key);
  }

  using Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }

 private:
  ipc::Channel& front_;
  std::map<std::string, std::vector<char>> notes_;
};

class GlooCommunicator final : public backend::Communicator {
 public:
  explicit GlooCommunicator(RankGrid grid) : grid_(grid), context_(grid.rank, grid.size()) {}

  Result<void> connect(const std::string& address, ipc::Channel& front) {
    return catching([&] {
      std::shared_ptr<gloo::transport::Device> device =
          gloo::transport::tcp::CreateDevice(address.c_str());
      FrontStore store(front);
      context_.setTimeout(kNoDeadline);
      context_.connectFullMesh(store, device);
    });
  }

  // Every member sends straight to every other: one hop, where a ring would take one a member.
  void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) override {
    const size_t size = mine.size();
    if (size == 0) return;
    std::memmove(all.data() + grid_.tensor_rank() * size, mine.data(), size);
    attempt([&] {
      const auto out = buffer(mine);
      const auto in = buffer(all);
      for (int32_t member = 0; member < grid_.tensor_ranks; ++member) {
        if (member == grid_.tensor_rank()) continue;
        in->recv(grid_.member(member), kGather, member * size, size);
        out->send(grid_.member(member), kGather);
      }
      for (int32_t peers = grid_.tensor_ranks - 1; peers > 0; --peers) {
        in->waitRecv();
        out->waitSend();
      }
    });
  }

  void send_to_next_stage(std::span<const std::byte> bytes) override {
    attempt([&] {
      const auto out = buffer(bytes);
      out->send(grid_.next(), kPipeline);
      out->waitSend();
    });
  }

  void receive_from_previous_stage(std::span<std::byte> bytes) override {
    attempt([&] {
      const auto in = buffer(bytes);
      in->recv(grid_.previous(), kPipeline);
      in->waitRecv();
    });
  }

  Result<void> status() override { return status_; }

 private:
  std::unique_ptr<gloo::transport::UnboundBuffer> buffer(std::span<const std::byte> bytes) {
    return context_.createUnboundBuffer(const_cast<std::byte*>(bytes.data()), bytes.size());
  }

  void attempt(FunctionRef<void()> action) {
    if (status_) status_ = catching(action);
  }

  RankGrid grid_;
  gloo::rendezvous::Context context_;
  Result<void> status_;
};

}  // namespace

Result<std::unique_ptr<backend::Communicator>> open_gloo_communicator(RankGrid grid,
                                                                      const std::string& address,
                                                                      ipc::Channel& front) {
  auto communicator = std::make_unique<GlooCommunicator>(grid);
  TRY(communicator->connect(address, front));
  return communicator;
}

}  // namespace relight::worker
