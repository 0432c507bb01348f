// The sender's side of a rendezvous: a large message is lent, offered, and then read or withdrawn.
#include <verbena/cancellation.h>
#include <verbena/grant.h>
#include <verbena/result.h>

#include "channel/channel_core.h"
#include "transfer/grants.h"

namespace verbena::detail {
namespace {

local_slice copy_to_pool(std::shared_ptr<pd> const &domain, pieces copied, pooled &into) {
  extent const size(copied);
  if (!size.is_host_memory)
    throw failure(errc::too_long,
                  "a message has too many pieces to lend, and device memory cannot be copied");
  into = borrow(domain, size.length);
  gather(copied, into.slice().bytes().data());
  return into.slice().slice(0, size.length);
}

}  // namespace

// It takes its place among the senders before its grants are made, so that no later send overtakes it. Once
// it has, only the owner touches it until it is settled.
class channel_core::offer final : public channel_wait {
 public:
  explicit offer(channel_core &on) : channel_wait(on, purpose::offer) {}
  ~offer() {
    if (is_known_settled || core().pair_->mark.is_inherited()) return;
    core().cq_.call([this] {
      core().withdraw(*this);
      core().post_withdrawals();  // before its keys can serve other bytes
      for (auto &each : core().open_offers_) each.sender = each.sender != this ? each.sender : nullptr;
    });
  }

  std::vector<std::uint8_t> body;  // which the owner reads once it is ready
  bool is_ready = false;
  bool is_settled = false;
  bool was_read = false;
  std::optional<error> refusal;
  list<channel_wait> watchers;
  bool is_known_settled = false;  // for the sender's loop
};

// It stays on the caller's loop, where the grace can be timed. However it ends, the grants are revoked before
// the caller resumes.
task<void> channel_core::send_by_rendezvous(std::shared_ptr<channel_core> self, pieces message,
                                            std::size_t length) {
  auto const &pair = self->pair_;
  std::vector<pooled> copies;
  std::vector<grant> grants;
  offer place(*self);
  co_await on_owner(self->cq_, self->take_place(place));

  auto const most_ranges = std::min(wire::most_ranges, self->limits_.small / remote_mr::serialized_size);
  while (!message.empty()) {
    // What cannot have a range of its own is copied into the last. So is a short piece, to spare a
    // registration.
    auto const taken = message.first(grants.size() + 1 == most_ranges ? message.size() : 1);
    message = message.subspan(taken.size());
    auto range = taken.front();
    if (taken.size() != 1 ||
        (range.lkey() == 0 && range.is_host_memory() && range.length() <= staging_pool::copy_limit))
      range = copy_to_pool(pair->domain(), taken, copies.emplace_back());
    if (range.length() == 0) continue;
    auto lent = co_await as_result(lender::lend(pair, range, access::remote_read, loan_of::message));
    // If the QP has failed, the channel is about to, and can better say why.
    if (!lent && pair->has_failed()) break;
    if (!lent) co_yield fail_with(lent.error());
    std::ranges::copy(lent->remote().range().serialize(), std::back_inserter(place.body));
    grants.push_back(std::move(*lent));
  }

  auto const heard = co_await as_result(on_owner(self->cq_, self->await_answer(place)));
  auto const outcome = [&](std::string_view how, error::effect so_far) {
    auto const code = heard.error().code();
    auto const *const verb = cancellation_verb(static_cast<std::errc>(code.value()));
    return error(code, fmt::format("a send of {} bytes {}, and {}", length, verb, how), so_far);
  };
  if (!heard) {
    auto const late = co_await as_result(
        uncancellable(with_timeout(pair->options().grace, on_owner(self->cq_, self->await_answer(place)))));
    if (!late)
      co_yield fail_with(outcome("the peer has not answered its withdrawal", error::effect::possible));
  }
  place.is_known_settled = true;
  if (place.refusal) co_yield fail_with(*place.refusal);
  for (auto &each : grants) co_await lender::take_back(pair, each);
  if (!place.was_read)
    co_yield fail_with(outcome(fmt::format("was withdrawn{}", unharmed), error::effect::none));
}

task<void> channel_core::take_place(offer &place) {
  if (!takes_sends_) co_yield fail_with(explain("a send"));
  senders_.push_back(place);
}

// Cancelling it withdraws the offer.
task<void> channel_core::await_answer(offer &place) {
  if (!std::exchange(place.is_ready, true)) {
    auto const *const chain = co_await this_fiber();
    if (!chain->is_cancelled()) serve_senders();
  }
  while (!place.is_settled) {
    auto const heard = co_await as_result(news(*this, place.watchers));
    if (heard) continue;
    withdraw(place);
    co_yield fail_with(heard.error());
  }
}

bool channel_core::post_offer(channel_wait &place) {
  auto &large = static_cast<offer &>(place);
  if (!large.is_ready || open_offers_.size() == wire::most_open_offers) return false;
  post_open_frame();
  if (!credits_.can_spend() || !can_post()) return false;
  large.unlink();
  credits_.spend();
  open_offers_.push_back({offers_made_++, &large});
  post_control(wire::kind::offer, large.body);
  return true;
}

void channel_core::withdraw(offer &place) {
  if (place.is_linked()) settle(place);
  for (auto &each : open_offers_) {
    if (each.sender == &place && each.withdrawn == open_offer::withdrawal::none)
      each.withdrawn = open_offer::withdrawal::due;
  }
  run_soon();
}

void channel_core::post_withdrawals() {
  for (auto &each : open_offers_) {
    if (each.withdrawn != open_offer::withdrawal::due || !can_post() || is_over()) continue;
    each.withdrawn = open_offer::withdrawal::sent;
    post_control(wire::kind::withdrawal, wire::encode_number(each.number));
  }
}

void channel_core::accept_answer(wire::answer given) {
  auto const found = std::ranges::find(open_offers_, given.number, &open_offer::number);
  if (found == open_offers_.end()) accuse("the peer answered offer {}, which is not open", given.number);
  if (!given.was_read && found->withdrawn != open_offer::withdrawal::sent)
    accuse("the peer dropped offer {}, which was not withdrawn", given.number);
  if (given.was_read) ++sent_;
  if (auto *const sender = found->sender) {
    sender->was_read = given.was_read;
    settle(*sender);
  }
  open_offers_.erase(found);
}

void channel_core::settle(channel_wait &place, std::optional<error> const &why) {
  auto &large = static_cast<offer &>(place);
  large.unlink();
  large.refusal = why;
  large.is_settled = true;
  wake_all(large.watchers);
}

void channel_core::refuse_offers() {
  for (auto const &each : std::exchange(open_offers_, {})) {
    if (each.sender != nullptr) settle(*each.sender, explain("a send", error::effect::possible));
  }
}

}  // namespace verbena::detail
