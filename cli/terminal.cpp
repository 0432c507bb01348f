#include "terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace cli {
namespace {

std::string_view environment(char const *name) {
  char const *value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool obeys_escapes(std::FILE *stream) { return isatty(fileno(stream)) == 1 && environment("TERM") != "dumb"; }

}  // namespace

std::string painted(std::FILE *stream, tone which, std::string_view text) {
  if (!obeys_escapes(stream) || !environment("NO_COLOR").empty()) return std::string(text);
  constexpr std::array codes{32, 33, 31, 1};
  return fmt::format("\x1b[{}m{}\x1b[0m", codes.at(static_cast<std::size_t>(which)), text);
}

std::string printable(std::string_view text) {
  std::string result;
  // Quotes and backslashes are harmless, and stay as they are so that escaping twice changes nothing.
  for (;;) {
    auto const end = text.find_first_of("\"\\");
    auto const quoted = fmt::format("{:?}", text.substr(0, end));
    result.append(quoted, 1, quoted.size() - 2);
    if (end == std::string_view::npos) return result;
    result += text[end];
    text.remove_prefix(end + 1);
  }
}

std::string size_text(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes) / 1024;
  char const *prefix = "KMGTPE";
  for (; value >= 1023.95; ++prefix) value /= 1024;
  return fmt::format("{:.1f} {}iB", value, *prefix);
}

progress_bar::progress_bar(std::string_view label, std::uint64_t total, unit counted, std::FILE *stream)
    : terminal_(obeys_escapes(stream) ? stream : nullptr),
      label_(printable(label)),
      total_(total),
      unit_(counted) {
  update(0);
}

void progress_bar::update(std::uint64_t done) {
  if (terminal_ == nullptr) return;
  auto const now = clock::now();
  if (visible_ && done < total_ && now - drawn_ < std::chrono::milliseconds(100)) return;
  constexpr std::size_t width = 20;
  double const share = done >= total_ ? 1 : static_cast<double>(done) / static_cast<double>(total_);
  std::string const filled(static_cast<std::size_t>(share * width), '#');
  // Wrapping is off meanwhile, since a carriage return would not get back to the start of a wrapped line.
  auto const line = fmt::format("\r\x1b[K\x1b[?7l[{:-<{}}] {:3}%  {}  {}\x1b[?7h", filled, width,
                                static_cast<int>(share * 100), figures(done, now), label_);
  std::fputs(line.c_str(), terminal_);
  std::fflush(terminal_);
  drawn_ = now;
  visible_ = true;
}

void progress_bar::erase() {
  if (!visible_) return;
  std::fputs("\r\x1b[K", terminal_);
  std::fflush(terminal_);
  visible_ = false;
}

std::string progress_bar::figures(std::uint64_t done, clock::time_point now) const {
  if (unit_ == unit::steps) return fmt::format("{} of {}", done, total_);
  double const seconds = std::max(std::chrono::duration<double>(now - started_).count(), 1e-3);
  return fmt::format("{} of {}, {}/s", size_text(done), size_text(total_),
                     size_text(static_cast<std::uint64_t>(static_cast<double>(done) / seconds)));
}

}  // namespace cli
