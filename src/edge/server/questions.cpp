#include "edge/server/questions.h"

#include <algorithm>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/this_coro.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <ctime>
#include <utility>

#include "common/ipc/handshake.h"

namespace relight::http {

calls::Call new_call(std::string method, std::string path) {
  return {.method = std::move(method),
          .path = std::move(path),
          .secret = ipc::random_token(),
          .unix_time = std::time(nullptr)};
}

void hand_in(const std::shared_ptr<edge::Ticket>& ticket, edge::Lineage* lineage) {
  if (lineage != nullptr) return lineage->submit(ticket);
  ticket->whole = to_whole(api::error_response(503, "The server is starting.", ticket->errors));
}

void let_go(edge::Ticket& ticket) {
  ticket.wake = nullptr;
  if (ticket.lineage != nullptr) ticket.lineage->abandon(ticket);
}

calls::Whole to_whole(api::Response response) {
  return {0, response.status, std::string(response.content_type), std::move(response.headers),
          std::move(response.body)};
}

calls::Whole json_answer(const json::object& body) { return to_whole({.body = to_json(body)}); }

json::object object_in(std::string_view text) {
  Result<json::value> parsed = parse_json(text);
  return parsed && parsed->is_object() ? std::move(parsed->get_object()) : json::object();
}

json::object object_in(const calls::Whole& answer) {
  return answer.status == 200 ? object_in(answer.body) : json::object();
}

json::value text_or_null(const std::string& text) {
  return text.empty() ? json::value() : json::value(text);
}

std::vector<edge::Lineage*> current_lineages(const edge::Models& models) {
  std::vector<edge::Lineage*> lineages;
  for (const auto& model : models) lineages.push_back(model->current());
  return lineages;
}

Task<std::vector<calls::Whole>> ask_each(std::vector<edge::Lineage*> lineages, calls::Call call,
                                         std::optional<Duration> patience) {
  const asio::any_io_executor executor = co_await asio::this_coro::executor;
  const auto signal = std::make_shared<asio::steady_timer>(executor);
  const Time deadline = patience ? Time::clock::now() + *patience : Time::max();
  signal->expires_at(deadline);
  std::vector<std::shared_ptr<edge::Ticket>> tickets;
  for (edge::Lineage* lineage : lineages) {
    const auto& ticket = tickets.emplace_back(std::make_shared<edge::Ticket>(call));
    ticket->is_probe = ticket->serves_while_starting = patience.has_value();
    ticket->wake = [signal] { signal->cancel(); };
    hand_in(ticket, lineage);
  }
  while (!std::ranges::all_of(tickets, &edge::Ticket::has_ended) && Time::clock::now() < deadline) {
    boost::system::error_code woken;
    co_await signal->async_wait(asio::redirect_error(asio::use_awaitable, woken));
  }

  std::vector<calls::Whole> answers;
  for (const auto& ticket : tickets) {
    let_go(*ticket);
    answers.push_back(ticket->whole ? std::move(*ticket->whole)
                                    : to_whole(api::error_response(503, "The front is silent.")));
  }
  co_return answers;
}

}  // namespace relight::http
