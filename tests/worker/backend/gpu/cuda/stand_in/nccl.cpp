// NCCL between threads or processes. An id names a temporary folder, and a message is a file in it.
// Its sums go round a ring, from a rank that depends on the value's place.

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <vector>

#include "common/base/check.h"
#include "common/base/tensors/small_floats.h"
#include "tests/worker/backend/gpu/cuda/stand_in/runtime.h"
#include "worker/backend/gpu/cuda/runtime/libraries.h"

namespace relight::stand_in {

namespace fs = std::filesystem;

class Mailbox {
 public:
  Mailbox(fs::path folder, int rank) : folder_(std::move(folder)), rank_(rank) {}

  void send(int to, const void* data, size_t bytes) {
    const fs::path draft = folder_ / fmt::format("draft-{}", rank_);
    std::ofstream(draft, std::ios::binary).write(static_cast<const char*>(data), bytes);
    fs::rename(draft, file(rank_, to, sent_[to]++));
  }

  bool has_mail(int from) { return fs::exists(file(from, rank_, received_[from])); }

  void receive(int from, void* data, size_t bytes) {
    const fs::path path = file(from, rank_, received_[from]++);
    RELIGHT_CHECK(fs::file_size(path) == bytes);
    std::ifstream(path, std::ios::binary).read(static_cast<char*>(data), bytes);
    fs::remove(path);
  }

  std::atomic<bool> aborted = false;

 private:
  fs::path file(int from, int to, int number) const {
    return folder_ / fmt::format("{}-{}-{}", from, to, number);
  }

  fs::path folder_;
  int rank_;
  std::map<int, int> sent_;
  std::map<int, int> received_;
};

}  // namespace relight::stand_in

struct ncclComm {  // NOLINT(readability-identifier-naming)
  std::shared_ptr<relight::stand_in::Mailbox> mailbox;
  int count = 0;
};

namespace relight::backend::cuda {
namespace {

using stand_in::Work;

// Within a group, a transfer may not wait for one that was asked for after it.
thread_local bool is_grouping = false;
thread_local std::vector<std::function<void()>> grouped_receipts;

ncclResult_t start(ncclComm_t members, cudaStream_t stream, const std::vector<Work>& parts) {
  for (const Work& part : parts) {
    stand_in::enqueue(stream,
                      [=, mailbox = members->mailbox] { return mailbox->aborted || part(); });
  }
  return ncclSuccess;
}

size_t bytes_of(size_t count, ncclDataType_t type) { return count * (type == ncclUint8 ? 1 : 2); }

Work sending(ncclComm_t members, int to, const void* data, size_t bytes) {
  return [=, mailbox = members->mailbox] { return mailbox->send(to, data, bytes), true; };
}

Work receiving(ncclComm_t members, int from, void* data, size_t bytes) {
  return [=, mailbox = members->mailbox] {
    return mailbox->has_mail(from) && (mailbox->receive(from, data, bytes), true);
  };
}

std::vector<Work> gathering(ncclComm_t members, const void* mine, void* all, size_t bytes) {
  std::vector<Work> parts(2 * static_cast<size_t>(members->count));
  for (int rank = 0; rank < members->count; ++rank) {
    parts[rank] = sending(members, rank, mine, bytes);
    parts[members->count + rank] =
        receiving(members, rank, static_cast<char*>(all) + rank * bytes, bytes);
  }
  return parts;
}

ncclResult_t all_reduce(const void* mine, void* sums, size_t count, ncclDataType_t type,
                        ncclRedOp_t, ncclComm_t members, cudaStream_t stream) {
  const auto all = std::make_shared<std::vector<uint16_t>>(count * members->count);
  const auto value = type == ncclBfloat16 ? bf16_to_float : f16_to_float;
  const auto round = type == ncclBfloat16 ? float_to_bf16 : float_to_f16;
  std::vector<Work> parts = gathering(members, mine, all->data(), count * sizeof(uint16_t));
  parts.emplace_back([=] {
    for (size_t i = 0; i < count; ++i) {
      uint16_t sum = 0;
      for (size_t hop = 0, ranks = all->size() / count; hop < ranks; ++hop) {
        const size_t rank = (i * ranks / count + hop) % ranks;
        sum = round(value(sum) + value((*all)[rank * count + i]));
      }
      static_cast<uint16_t*>(sums)[i] = sum;
    }
    return true;
  });
  return start(members, stream, parts);
}

void add_transfers(NcclLibrary& library) {
  library.ncclAllReduce = all_reduce;
  library.ncclAllGather = [](auto mine, auto all, size_t bytes, auto, auto members, auto stream) {
    return start(members, stream, gathering(members, mine, all, bytes));
  };
  library.ncclSend = [](auto data, size_t count, auto type, int to, auto members, auto stream) {
    return start(members, stream, {sending(members, to, data, bytes_of(count, type))});
  };
  library.ncclRecv = [](auto data, size_t count, auto type, int from, auto members, auto stream) {
    const Work receipt = receiving(members, from, data, bytes_of(count, type));
    if (!is_grouping) return start(members, stream, {receipt});
    grouped_receipts.emplace_back([=] { start(members, stream, {receipt}); });
    return ncclSuccess;
  };
  library.ncclGroupStart = [] { return is_grouping = true, ncclSuccess; };
  library.ncclGroupEnd = [] {
    for (const auto& receipt : std::exchange(grouped_receipts, {})) receipt();
    return is_grouping = false, ncclSuccess;
  };
}

}  // namespace

Result<NcclLibrary> open_nccl() {
  NcclLibrary library;
  library.ncclGetVersion = [](int* version) { return *version = 0, ncclSuccess; };
  library.ncclGetErrorString = [](ncclResult_t) { return "the stand-in refused"; };
  library.ncclGetUniqueId = [](ncclUniqueId* id) {
    const std::string folder = std::filesystem::temp_directory_path() / "nccl-XXXXXX";
    folder.copy(id->internal, sizeof(id->internal) - 1);
    return ::mkdtemp(id->internal) != nullptr ? ncclSuccess : ncclSystemError;
  };
  library.ncclCommInitRank = [](auto* members, int count, ncclUniqueId id, int rank) {
    *members = new ncclComm{std::make_shared<stand_in::Mailbox>(id.internal, rank), count};
    return ncclSuccess;
  };
  library.ncclCommGetAsyncError = [](auto, ncclResult_t* result) { return *result = ncclSuccess; };
  library.ncclCommAbort = [](ncclComm_t members) {
    members->mailbox->aborted = true;
    return delete members, ncclSuccess;
  };
  add_transfers(library);
  return library;
}

}  // namespace relight::backend::cuda
