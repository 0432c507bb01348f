#include "transfer.h"

#include <endian.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <verbena/verbena.h>
#include <xxhash.h>

#include "terminal.h"

namespace cli::cp {
namespace {

using verbena::channel;
using verbena::task;

constexpr std::size_t longest_complaint = 1024;
constexpr std::chrono::seconds patience_at_the_end{10};

class checksum {
 public:
  using digest = std::array<unsigned char, sizeof(XXH128_canonical_t)>;

  checksum() { XXH3_128bits_reset(state_.get()); }

  void add(std::span<std::byte const> bytes) {
    XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
  }
  digest value() const {
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(state_.get()));
    return std::to_array(canonical.digest);
  }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(), XXH3_freeState};
};

std::string text_of(checksum::digest const &digest) { return fmt::format("{:02x}", fmt::join(digest, "")); }

template <class T>
task<void> send_value(channel &peer, T value) {
  co_await peer.send(std::as_bytes(std::span(&value, 1)));
}

template <class T>
task<T> receive_value(channel &sender, char const *what) {
  T value{};
  auto const length = co_await sender.recv(std::as_writable_bytes(std::span(&value, 1)));
  if (length != sizeof value)
    throw std::runtime_error(fmt::format("the sender did not give the file's {}", what));
  co_return value;
}

// An empty answer is a yes.
task<void> await_consent(channel &receiver) {
  auto const answer = co_await receiver.recv();
  if (!answer) throw std::runtime_error("the receiver closed the connection without an answer");
  if (answer->length() != 0)
    throw std::runtime_error(
        fmt::format("the receiver failed: {}", answer->text().substr(0, longest_complaint)));
}

// Several tasks take turns at the file, so that the disk is read while the receiver fetches.
task<void> send_pieces(channel &receiver, source &file, checksum &sum) {
  progress_bar bar(file.path().filename().string(), file.size(), progress_bar::unit::bytes);
  std::uint64_t done = 0;
  auto const lane = [&]() -> task<void> {
    auto const buffer = receiver.qp_ptr()->pd_ptr()->allocate(receiver.limits().longest);
    while (done != file.size()) {
      auto const piece = buffer->slice(0, std::min<std::uint64_t>(buffer->length(), file.size() - done));
      file.read(piece.bytes());
      sum.add(piece.bytes());
      bar.update(done += piece.length());
      co_await receiver.send(piece);
    }
  };
  co_await verbena::when_all(lane(), lane());
}

task<receipt> send_file(channel &receiver, source &file) {
  if (receiver.limits().longest != limits.longest)
    throw std::runtime_error("the receiver is no `verbena cp`");
  co_await send_value(receiver, htobe64(file.size()));
  co_await await_consent(receiver);
  checksum sum;
  auto sent = co_await verbena::as_result(send_pieces(receiver, file, sum));
  if (sent) {
    file.check_unchanged();
    sent = co_await verbena::as_result(send_value(receiver, sum.value()));
  }
  // A receiver that gives up says why, and then closes.
  if (!sent && sent.error().code() != verbena::errc::peer_closed) sent.value();
  co_await await_consent(receiver);
  sent.value();
  co_return receipt{file.size(), text_of(sum.value())};
}

task<receipt> receive_file(channel &sender, destination &file) {
  auto const size = be64toh(co_await receive_value<std::uint64_t>(sender, "size"));
  file.check_room(size);
  auto const buffer = sender.qp_ptr()->pd_ptr()->allocate(limits.longest);
  co_await sender.send("");

  checksum sum;
  progress_bar bar(file.path().filename().string(), size, progress_bar::unit::bytes);
  for (std::uint64_t done = 0; done != size;) {
    auto const length = (co_await sender.recv(buffer->slice())).value_or(0);
    if (length == 0 || length > size - done)
      throw std::runtime_error(
          fmt::format("the sender gave {} bytes where {} were left", length, size - done));
    auto const piece = buffer->bytes().first(length);
    sum.add(piece);
    file.write(piece);
    bar.update(done += length);
  }
  auto const theirs = co_await receive_value<checksum::digest>(sender, "checksum");
  if (theirs != sum.value()) {
    throw std::runtime_error(fmt::format("the checksum is {} here and {} at the sender: try again",
                                         text_of(sum.value()), text_of(theirs)));
  }
  file.publish();
  co_return receipt{size, text_of(theirs)};
}

// Whether or not it gets there, this end's outcome stands.
task<void> say_last(channel &sender, std::string complaint) {
  auto const say = [&]() -> task<void> {
    co_await sender.send(std::string_view(complaint).substr(0, longest_complaint));
    co_await sender.close();
  };
  static_cast<void>(co_await verbena::as_result(verbena::with_timeout(patience_at_the_end, say())));
}

}  // namespace

task<receipt> send(channel &receiver, source &file) {
  auto outcome = co_await verbena::as_result(send_file(receiver, file));
  if (!outcome && receiver.qp_ptr()->failure())
    throw std::runtime_error(
        fmt::format("lost the receiver before it confirmed the file: {}", outcome.error().what()));
  co_return outcome.value();
}

task<receipt> receive(channel &sender, destination &file) {
  std::optional<receipt> received;
  std::string complaint;
  try {
    received = co_await receive_file(sender, file);
  } catch (verbena::error const &failure) {
    complaint = fmt::format("{}{}", sender.qp_ptr()->failure() ? "lost the sender: " : "", failure.what());
  } catch (std::runtime_error const &failure) {
    complaint = failure.what();
  }
  co_await say_last(sender, complaint);
  if (!received) throw std::runtime_error(complaint + "; nothing was kept");
  co_return *received;
}

}  // namespace cli::cp
