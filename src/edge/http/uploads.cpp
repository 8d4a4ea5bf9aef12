#include "edge/http/uploads.h"

#include <algorithm>
#include <utility>

namespace relight::http {

Uploads::Upload::Upload(Uploads& all, Time began, std::function<void()> drop)
    : all_(all),
      began_(began),
      drop_(std::move(drop)),
      place_(all.open_.insert(all.open_.end(), this)) {}

Uploads::Upload::~Upload() {
  all_.bytes_ -= bytes_;
  all_.open_.erase(place_);
}

void Uploads::Upload::resize(int64_t bytes, int64_t limit, Time now) {
  all_.bytes_ += bytes - std::exchange(bytes_, bytes);
  while (all_.bytes_ > limit) {
    Upload& worst = **std::ranges::max_element(all_.open_, {}, [&](const Upload* upload) {
      return std::pair(upload->bytes_ * to_seconds(now - upload->began_), upload->bytes_);
    });
    all_.bytes_ -= std::exchange(worst.bytes_, 0);
    worst.drop_();
  }
}

}  // namespace relight::http
