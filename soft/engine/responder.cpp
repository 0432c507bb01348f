// The connection, and the requests that need no receive.
#include "engine/responder.h"

#include "engine/opcodes.h"

namespace soft {

void responder::aim(origin const &from, route to) {
  target_ = std::move(to);
  incarnation_ = invalidating_ = 0;
  delegated_.reset();
  known.row = nullptr;
  adjust(from);
}

void responder::adjust(origin const &from) {
  from_ = from;
  known.epoch = 0;
  is_cacheable_ = false;
}

shm::link *responder::far_link() try {
  return validate().is_success() ? &target_.host->segment.head().links[about_.device] : nullptr;
} catch (not_yet const &) {
  return nullptr;
} catch (failure const &) {
  return nullptr;
}

outcome responder::validate() {
  if (known.epoch != 0 && known.holds()) return {};
  known.epoch = 0;
  known.keys.clear();
  is_cacheable_ = false;
  if (from_.type != IBV_QPT_UD && from_.address.leads_to == shm::destination::kind::nowhere)
    return outcome::misaddressed(
        "its address leads nowhere: no port has that LID, or its two GIDs are of different families");
  if (!target_.host) target_ = directory_.find(from_.target_number);
  if (!target_.host) return outcome::unanswered("no process on the fabric has a QP of that number");
  auto &segment = target_.host->segment;
  // Read first: whatever changes from here on begins another.
  auto const epoch = segment.head().epoch.load();
  if (!shm::header::is_alive(epoch)) return outcome::unanswered("the peer's process has ended");
  auto *const row = segment.find(&shm::header::queue_pairs, target_.index);
  auto const now = row != nullptr ? row->now.load() : shm::queue_pair::status{};
  if (now.state == IBV_QPS_RESET) return outcome::unanswered("no QP has that number, or it is in RESET");
  // A QP that has served us, and has since been reset for another use, has left.
  bool const is_reused = from_.type != IBV_QPT_UD && incarnation_ != 0 && incarnation_ != now.incarnation;
  constexpr auto has_left =
      outcome::unanswered("the peer's QP has been reset, and is not connected to this one again");
  if (now.state == IBV_QPS_INIT)
    return is_reused ? has_left : outcome::misaddressed("the peer's QP is still in INIT");
  if (!now.accepts_requests()) return outcome::unanswered("the peer's QP is in ERR");
  auto const about = row->attributes.read();
  if (!about || about->value() != now.incarnation) return outcome::under_way();
  about_ = *about;
  known.row = row;
  if (auto const refusal = check_connection(); !refusal.is_success())
    return is_reused && about_.peer_number != from_.number ? has_left : refusal;
  known.hazard = shm::hazard::of(directory_.id(), now.incarnation);
  known.slots = about_.shared == 0 ? &segment.at<shm::receive_slot>(about_.slots) : nullptr;
  known.mask = about_.mask;
  known.completions = segment.find(&shm::header::completion_queues, about_.completions);
  known.room_until = known.completions->room_until;
  if (about_.shared != 0) shared_ = segment.find(&shm::header::shared_queues, about_.shared);
  if (now.incarnation != incarnation_) {
    if (auto const refusal = establish(now); !refusal.is_success()) return refusal;
  }
  known.current_epoch = &segment.head().epoch;
  known.epoch = epoch;
  is_cacheable_ = from_.type != IBV_QPT_UD && about_.mtu == from_.mtu && !about_.keeps_times &&
                  (about_.read_depth == 0 || about_.read_depth >= from_.read_depth) &&
                  !segment.head().links[about_.device].is_slow();
  return {};
}

outcome responder::check_connection() const {
  auto &far = target_.host->segment.head();
  if (far.links[about_.device].down) return outcome::unanswered("the peer's link is down");
  if (about_.type != from_.type) return outcome::misaddressed("the peer's QP is of another type");
  if (!port::can_talk(from_.pkey, about_.pkey))
    return outcome::misaddressed("the two P_Keys are not of one partition, or both are of limited members");
  if (from_.type == IBV_QPT_UD) return {};
  if (!arrives(from_.address, far, about_.device))
    return outcome::misaddressed("its LID or GID is not one of the peer's port");
  if (about_.peer_number != from_.number)
    return outcome::misaddressed("the peer's QP is connected to another");
  if (from_.type == IBV_QPT_RC &&
      !arrives(about_.peer_address, directory_.self().segment.head(), from_.device))
    return outcome::misaddressed(
        "the peer's own address has a wrong LID or GID, so its acknowledgements are lost");
  return {};
}

// Only a reset can make the two sequence numbers differ again. An unreliable responder takes up any.
outcome responder::establish(shm::queue_pair::status now) {
  auto const tag = shm::tagged_psn(now.incarnation, 0);
  auto const expected = known.row->expected_psn.load();
  if (from_.type == IBV_QPT_RC &&
      ((((expected ^ tag) >> 56 == 0 ? expected : about_.first_psn) ^ next_psn()) & psn_bits) != 0)
    return outcome::unanswered("the peer expects another packet sequence number");
  psn = tag | next_psn();
  incarnation_ = now.incarnation;
  invalidating_ = 0;
  delegated_.reset();
  bool const is_news = from_.type != IBV_QPT_UD && known.row->update([&](shm::queue_pair::status &next) {
    next.note(IBV_EVENT_COMM_EST);
    return next.incarnation == incarnation_ && next.state == IBV_QPS_RTR;
  });
  if (is_news) target_.host->flag(target_.index);
  return {};
}

bool responder::still_accepts() {
  auto const now = known.row->now.load();
  if (now.incarnation == incarnation_ && now.accepts_requests()) return true;
  known.epoch = 0;
  return false;
}

// A refused request fails both ends. The target has no completion to say why, so it gets an event.
outcome responder::refuse(ibv_wc_status status, char const *why) {
  auto &far = target_.host->segment.head();
  if (!far.is_alive() || !still_accepts()) return outcome::under_way();
  // An unreliable one drops it in silence.
  if (from_.type != IBV_QPT_RC) return {status, why};
  known.row->fail(far, incarnation_,
                  status == IBV_WC_REM_INV_REQ_ERR ? IBV_EVENT_QP_REQ_ERR : IBV_EVENT_QP_ACCESS_ERR);
  target_.host->flag(target_.index);
  return {status, why};
}

outcome responder::execute(ibv_send_wr const &request, local_bytes const &local) try {
  bool const is_answered = delegated_ && collect_atomic(local);
  auto result = is_answered ? outcome() : validate();
  if (!is_answered && result.is_success()) result = dispatch(request, local);
  if (result.is_success() && from_.type != IBV_QPT_UD) {
    psn += (std::max<std::uint64_t>(local.length(), 1) - 1) / from_.mtu + 1;
    known.row->expected_psn.store(psn, std::memory_order_relaxed);
  }
  return result;
} catch (not_yet const &) {
  return outcome::under_way();
} catch (failure const &shortage) {
  fmt::print(stderr, "verbena: a request of QP {} fails, since {}\n", from_.number, shortage.why);
  return {IBV_WC_GENERAL_ERR, "this process is out of address space or descriptors"};
}

outcome responder::dispatch(ibv_send_wr const &request, local_bytes const &local) {
  if ((request.send_flags & IBV_SEND_FENCE) != 0) reads_ = 0;
  if (from_.type != IBV_QPT_UD && about_.mtu != from_.mtu &&
      local.length() > std::min<std::uint32_t>(about_.mtu, from_.mtu))
    return refuse(IBV_WC_REM_INV_REQ_ERR, "its packets are not of the peer's MTU");
  if (request.opcode == IBV_WR_RDMA_READ) return transfer(request, local, nullptr);
  shm::hazard held(*known.row, known.hazard);
  if (!held || !still_accepts()) return outcome::under_way();
  if (request.opcode == IBV_WR_RDMA_WRITE) return transfer(request, local, &held);
  return opcodes[request.opcode].takes_receive ? deliver(request, local, held) : atomic(request, local, held);
}

// Leaves the pieces in the scratch list, and a region in the cache.
char const *responder::translate(key_use const &use) {
  auto const first = pieces_.size();
  auto const *const refusal = soft::translate(target_.host->segment, target_.host->is_self(), use, pieces_);
  if (refusal != nullptr) return refusal;
  for (auto &each : std::span(pieces_).subspan(first)) {
    auto const [bytes, may_change] = target_.host->map(each.region);
    if (bytes != nullptr) each.mapped = bytes + each.offset;
    if (!is_cacheable_ || may_change || each.key.row != each.region.row) continue;
    std::uint32_t const rights =
        (each.region.domain == about_.domain ? about_.access & from_.rights : 0U) |
        (each.region.domain == about_.receive_domain ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0U);
    known.keys.add(each.region, bytes, rights, known.hazard | shm::hazard::on(use.key, use.key));
  }
  return nullptr;
}

// An empty request names no memory, so its key is not looked at.
outcome responder::authorize(key_use use) {
  if ((about_.access & use.rights) == 0)
    return refuse(IBV_WC_REM_INV_REQ_ERR, "the peer's QP does not allow that access");
  if (use.rights != IBV_ACCESS_REMOTE_WRITE &&
      std::min<std::uint32_t>(++reads_, from_.read_depth) > about_.read_depth)
    return refuse(IBV_WC_REM_INV_REQ_ERR, "more reads and atomics are outstanding than the peer can answer");
  use.domain = about_.domain;
  use.arriving_on = about_.serial;
  pieces_.clear();
  auto const *const refusal = translate(use);
  return refusal != nullptr ? refuse(IBV_WC_REM_ACCESS_ERR, refusal) : outcome();
}

// A writer holds a hazard, and a reader none.
outcome responder::transfer(ibv_send_wr const &request, local_bytes const &local, shm::hazard const *held) {
  auto const right = held != nullptr ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
  auto result = authorize({request.wr.rdma.rkey, request.wr.rdma.remote_addr, local.length(), 0, right});
  if (!result.is_success()) return result;
  result = copy(held != nullptr ? direction::to_peer : direction::from_peer, local, held);
  if (result.is_success()) return held != nullptr || still_accepts() ? result : outcome::under_way();
  return result.is_under_way() ? result : refuse(result.status, result.why);
}

// "Under way" means that a key has changed since it was checked, so another try will find what it is now.
outcome responder::copy(direction way, local_bytes const &local, shm::hazard const *held) {
  auto parts = local.parts();
  std::span<std::byte> part;
  for (auto const &far : pieces_) {
    if (held != nullptr) held->name(far.key.value(), far.region.value());
    if (!far.stands()) return outcome::under_way();
    for (std::uint64_t done = 0; done < far.size;) {
      if (part.empty()) part = std::exchange(parts, parts.subspan(1)).front();
      auto const near = part.first(std::min(part.size(), far.size - done));
      if (far.mapped == nullptr) {
        if (!target_.host->copy(way, near, far.address() + done))
          return far.stands() ? outcome(IBV_WC_REM_ACCESS_ERR,
                                        "the peer has unmapped the memory, or cannot be reached")
                              : outcome::under_way();
      } else if (way == direction::to_peer) {
        copy_in_order(far.mapped + done, near.data(), near.size());
      } else {
        copy_in_order(near.data(), far.mapped + done, near.size());
      }
      done += near.size();
      part = part.subspan(near.size());
    }
    if (held != nullptr) continue;
    std::atomic_thread_fence(std::memory_order_acquire);  // keeps the second look behind the copy
    if (!far.stands()) return outcome::under_way();
  }
  return {};
}

bool responder::read_again(ibv_send_wr const &request, local_bytes const &local) try {
  auto const [address, key] = request.wr.rdma;
  pieces_.clear();
  return still_accepts() &&
         translate({key, address, local.length(), about_.domain, IBV_ACCESS_REMOTE_READ, about_.serial}) ==
             nullptr &&
         copy(direction::from_peer, local, nullptr).is_success() && still_accepts();
} catch (not_yet const &) {
  return false;
} catch (failure const &) {
  return false;
}

// Memory that we cannot map would need a lock around a read and a write, and we might be stopped with it. So
// there the target's own thread does the atomic.
outcome responder::atomic(ibv_send_wr const &request, local_bytes const &local, shm::hazard const &held) {
  auto const &[address, compare_add, swap, key] = request.wr.atomic;
  auto &delegated = known.row->atomic;
  if (delegated.answered != delegated.asked) return outcome::under_way();
  if (delegated_) {
    if (collect_atomic(local)) return {};
    return refuse(IBV_WC_REM_ACCESS_ERR, "the peer has withdrawn or unmapped the memory");
  }
  auto const result = authorize({key, address, sizeof swap, 0, opcodes[request.opcode].right});
  if (!result.is_success()) return result;
  auto const &word = pieces_.front();
  if (pieces_.size() != 1 || (address | word.address()) % sizeof swap != 0)
    return refuse(IBV_WC_REM_INV_REQ_ERR, "its word is not aligned to 8 bytes, or not in one piece");
  if (word.mapped == nullptr) {
    delegated.wanted = {address, compare_add, swap, key, request.opcode};
    delegated_ = ++delegated.asked;
    target_.host->flag(target_.index);
    return outcome::under_way();
  }
  held.name(key, word.region.value());
  if (!word.stands()) return outcome::under_way();
  auto const before = apply_atomic(request.opcode, word.mapped, compare_add, swap);
  local.unpack(std::as_bytes(std::span(&before, 1)));
  return {};
}

// It checks nothing of the connection: a target that has seen the new value may be gone by now.
bool responder::collect_atomic(local_bytes const &local) {
  auto const &delegated = known.row->atomic;
  if (delegated.applied != *delegated_) return false;
  auto const before = delegated.before.load();
  if (delegated.asked != *delegated_) return false;
  delegated_.reset();
  local.unpack(std::as_bytes(std::span(&before, 1)));
  return true;
}

void responder::ask_to_be_rung() const {
  if (known.epoch == 0) return;
  known.row->wanted = true;
  if (about_.shared != 0) shared_->wanted = true;
}

}  // namespace soft
