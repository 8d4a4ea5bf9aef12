#pragma once

#include <cstdint>
#include <functional>
#include <list>

#include "common/base/clock.h"

namespace relight::http {

// The bodies that are still arriving. Nothing has been promised to them, so when they crowd the
// budget, the one that has held most for longest is dropped. It belongs to the I/O thread.
class Uploads {
 public:
  // One body, from its head until it is whole or given up.
  class Upload {
   public:
    // `drop` must free its bytes, and must not destroy this.
    Upload(Uploads& all, Time began, std::function<void()> drop);
    Upload(const Upload&) = delete;
    Upload& operator=(const Upload&) = delete;
    ~Upload();

    // Then drops uploads, which may include this one, until all of them fit `limit`.
    void resize(int64_t bytes, int64_t limit, Time now);

   private:
    Uploads& all_;
    const Time began_;
    const std::function<void()> drop_;
    const std::list<Upload*>::iterator place_;
    int64_t bytes_ = 0;
  };

 private:
  std::list<Upload*> open_;
  int64_t bytes_ = 0;
};

}  // namespace relight::http
