#pragma once

// Putting calls to fronts.

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/calls/messages.h"
#include "edge/fronts/lineage.h"
#include "edge/fronts/roster.h"
#include "edge/fronts/ticket.h"
#include "edge/http/stream.h"

namespace relight::http {

// With its secret and its time.
calls::Call new_call(std::string method, std::string path);

// A null lineage is one that has yet to start, and gives 503.
void hand_in(const std::shared_ptr<edge::Ticket>& ticket, edge::Lineage* lineage);
// Nobody waits for it any more, so it is cancelled unless it has ended.
void let_go(edge::Ticket& ticket);

calls::Whole to_whole(api::Response response);
calls::Whole json_answer(const json::object& body);
// Empty unless it succeeded.
json::object object_in(std::string_view text);
json::object object_in(const calls::Whole& answer);
json::value text_or_null(const std::string& text);

std::vector<edge::Lineage*> current_lineages(const edge::Models& models);

// For a question about the present, which a late answer would not answer.
inline constexpr std::optional<Duration> kStatusPatience = std::chrono::seconds(1);

// Puts one call to each lineage, and gives their answers in the same order. With a `patience` it is
// a probe: one whose front is missing, or slower than that, gives 503. Without, it waits for a
// front. Any lineage may be gone by the time that this returns.
Task<std::vector<calls::Whole>> ask_each(std::vector<edge::Lineage*> lineages, calls::Call call,
                                         std::optional<Duration> patience);

}  // namespace relight::http
