#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

// What the commands show to a person. Nothing here puts an escape sequence into a file or a pipe.
namespace cli {

enum class tone { good, warning, bad, strong };

// In colour, if `stream` is a terminal and NO_COLOR is not set.
std::string painted(std::FILE *stream, tone, std::string_view text);

// With escapes such as \x1b and \n in place of whatever a terminal would obey or hide. For any text that came
// from a peer, a file or a user.
std::string printable(std::string_view text);

// "512 B", "1.5 KiB", "5.0 GiB".
std::string size_text(std::uint64_t bytes);

// One line of a terminal, redrawn in place and erased at the end. Shows nothing on any other stream.
class progress_bar {
 public:
  enum class unit { steps, bytes };

  progress_bar(std::string_view label, std::uint64_t total, unit = unit::steps, std::FILE *stream = stderr);
  progress_bar(progress_bar const &) = delete;
  progress_bar &operator=(progress_bar const &) = delete;
  ~progress_bar() { erase(); }

  // Cheap enough to call for every step: it draws at most ten times a second.
  void update(std::uint64_t done);
  // Frees the line for other output. The next update draws the bar again.
  void erase();

 private:
  using clock = std::chrono::steady_clock;

  std::string figures(std::uint64_t done, clock::time_point now) const;

  std::FILE *terminal_;  // null if the stream is not one
  std::string label_;
  std::uint64_t total_;
  unit unit_;
  clock::time_point started_ = clock::now();
  clock::time_point drawn_;
  bool visible_ = false;
};

}  // namespace cli
