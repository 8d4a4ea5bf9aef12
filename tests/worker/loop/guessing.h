#pragma once

// Compares what a draft network guesses with the references of tests/fixtures/make/drafts.py.

#include <string>
#include <vector>

#include "tests/worker/models/ranks.h"

namespace relight::worker {

struct DraftFixture {
  std::string name;
  DraftMethod method = DraftMethod::kNone;
  std::string model;
};

const std::vector<DraftFixture>& draft_fixtures();

// Two sequences are led along the fixtures' prompt, out of step with each other, by rows with right
// and wrong guesses. Returns the share of the network's answers that equal the reference's. The
// deployment's folder and draft are filled in.
double share_guessed_alike(const DraftFixture& draft, models::Deployment deployment);

}  // namespace relight::worker
