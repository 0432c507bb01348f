#include "terminal.h"

#include <gmock/gmock.h>
#include <pty.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace cli {
namespace {

using testing::EndsWith;
using testing::HasSubstr;

// What `write(FILE *)` puts on a terminal, or into a pipe.
template <class Write>
std::string shown(bool on_terminal, Write write) {
  std::array<int, 2> ends{};
  EXPECT_EQ(on_terminal ? openpty(ends.data(), &ends[1], nullptr, nullptr, nullptr) : pipe(ends.data()), 0);
  auto *const stream = fdopen(ends[1], "w");
  write(stream);
  std::fclose(stream);
  std::string text;
  for (char next = 0; read(ends[0], &next, 1) == 1;) text += next;
  close(ends[0]);
  return text;
}

std::string red_word(bool on_terminal) {
  return shown(on_terminal,
               [](std::FILE *stream) { std::fputs(painted(stream, tone::bad, "no").c_str(), stream); });
}

std::string bar_up_to(std::uint64_t total, bool on_terminal) {
  return shown(on_terminal, [=](std::FILE *stream) {
    progress_bar bar("a\x1b[2Jb", total, progress_bar::unit::bytes, stream);
    bar.update(total);
  });
}

struct terminal : testing::Test {
  terminal() {
    setenv("TERM", "xterm", 1);
    unsetenv("NO_COLOR");
  }
};

TEST_F(terminal, colour_is_only_for_a_terminal) {
  EXPECT_EQ(red_word(true), "\x1b[31mno\x1b[0m");
  EXPECT_EQ(red_word(false), "no");
}

TEST_F(terminal, no_color_turns_colour_off) {
  setenv("NO_COLOR", "1", 1);
  EXPECT_EQ(red_word(true), "no");
}

TEST_F(terminal, a_dumb_one_gets_no_escapes) {
  setenv("TERM", "dumb", 1);
  EXPECT_EQ(red_word(true), "no");
  EXPECT_EQ(bar_up_to(1, true), "");
}

TEST_F(terminal, a_progress_bar_reaches_its_end_and_is_erased) {
  auto const text = bar_up_to(std::uint64_t{5} << 30, true);
  EXPECT_THAT(text, HasSubstr("[--------------------]   0%"));
  EXPECT_THAT(text, HasSubstr("[####################] 100%  5.0 GiB of 5.0 GiB"));
  EXPECT_THAT(text, HasSubstr(R"(a\x1b[2Jb)"));
  EXPECT_THAT(text, EndsWith("\r\x1b[K"));
}

TEST_F(terminal, nothing_to_do_is_all_done) { EXPECT_THAT(bar_up_to(0, true), HasSubstr("100%")); }

TEST_F(terminal, a_pipe_gets_no_progress_bar) { EXPECT_EQ(bar_up_to(1, false), ""); }

TEST(printable_text, has_no_control_characters) {
  EXPECT_EQ(printable(std::string_view("\x1b[2J\r\n\0\x7f", 8)), R"(\x1b[2J\r\n\x00\x7f)");
  EXPECT_EQ(printable("\xc2\x9b"), R"(\x9b)");  // A control sequence's one-character start.
}

TEST(printable_text, is_ascii_where_the_bytes_were_not_utf8) {
  for (auto const *broken : {"\x9b", "a\xff", "\xe2\x1b[2J", "\xf0\x9f", "\xc0\x9b\"\xe2"}) {
    for (char const each : printable(broken)) EXPECT_TRUE(each >= ' ' && each <= '~') << printable(broken);
  }
}

TEST(printable_text, keeps_ordinary_text) { EXPECT_EQ(printable(R"(né "a\b" 日本)"), R"(né "a\b" 日本)"); }

TEST(size_as_text, takes_the_largest_unit_that_fits) {
  EXPECT_EQ(size_text(1023), "1023 B");
  EXPECT_EQ(size_text(1536), "1.5 KiB");
  EXPECT_EQ(size_text((1 << 20) - 1), "1.0 MiB");
  EXPECT_EQ(size_text(UINT64_MAX), "16.0 EiB");
}

}  // namespace
}  // namespace cli
