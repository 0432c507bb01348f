// The other end here is a bare channel, which can send what no `verbena cp` would.
#include "cp/transfer.h"

#include <fstream>

#include "channel/fixture.h"

namespace {

using namespace std::string_literals;
using testing::HasSubstr;
using verbena::task;
namespace fs = std::filesystem;

struct folder {
  folder() { fs::create_directory(path); }
  ~folder() { fs::remove_all(path); }

  fs::path path = fs::temp_directory_path() / ("verbena-cp-" + std::to_string(getpid()));
};

task<std::string> complaint_of(task<cli::cp::receipt> copying) {
  try {
    co_await std::move(copying);
  } catch (std::runtime_error const &failure) {
    co_return failure.what();
  }
  co_return "";
}

task<void> say(verbena::channel &from, std::vector<std::string> const &messages) {
  for (auto const &each : messages) static_cast<void>(co_await verbena::as_result(from.send(each)));
}

std::string const three_bytes = "\0\0\0\0\0\0\0\3"s;
// XXH3's 128 bits for "abc".
std::string const sum_of_abc = "\x06\xb0\x5a\xb6\x73\x3a\x61\x85\x78\xaf\x5f\x94\x89\x2f\x39\x50";

TASK_TEST(AReceiver, TakesTheDocumentedBytes) {
  folder const scratch;
  auto ends = co_await channels::opened(cli::cp::limits);
  cli::cp::destination file(scratch.path / "copy", false);
  std::vector<std::string> const messages{three_bytes, "ab", "c", sum_of_abc};
  auto const [copied, said] =
      co_await verbena::when_all(cli::cp::receive(ends.far, file), say(ends.near, messages));
  EXPECT_EQ(copied.checksum, "06b05ab6733a618578af5f94892f3950");
  std::string content;
  std::ifstream(file.path()) >> content;
  EXPECT_EQ(content, "abc");
  for (auto const *const answer : {"", "", "(the end)"})
    EXPECT_EQ(co_await channels::next_text(ends.near), answer);
}

TASK_TEST(AReceiver, KeepsNothingFromASenderThatLies) {
  std::vector<std::pair<std::vector<std::string>, std::string>> const lies{
      {{"3"}, "did not give the file's size"},
      {{std::string(8, '\xff')}, "No space left"},
      {{three_bytes, "abcd"}, "4 bytes where 3 were left"},
      {{three_bytes, ""}, "0 bytes where 3 were left"},
      {{three_bytes, "abc", "short"}, "did not give the file's checksum"},
      {{three_bytes, "abd", sum_of_abc}, "06b05ab6733a618578af5f94892f3950 at the sender"},
  };
  folder const scratch;
  for (auto const &each : lies) {
    auto ends = co_await channels::opened(cli::cp::limits);
    cli::cp::destination file(scratch.path / "copy", false);
    auto const [complaint, said] = co_await verbena::when_all(complaint_of(cli::cp::receive(ends.far, file)),
                                                              say(ends.near, each.first));
    EXPECT_THAT(complaint, HasSubstr(each.second));
    EXPECT_TRUE(fs::is_empty(scratch.path));
  }
}

TASK_TEST(ASender, NoticesThatItsFileHasChanged) {
  folder const scratch;
  for (std::uintmax_t const later_size : {1U, 5U}) {
    auto ends = co_await channels::opened(cli::cp::limits);
    std::ofstream(scratch.path / "original") << "abc";
    cli::cp::source file(scratch.path / "original");
    fs::resize_file(file.path(), later_size);
    co_await ends.far.send("");
    EXPECT_THAT(co_await complaint_of(cli::cp::send(ends.near, file)), HasSubstr("changed while"));
  }
}

}  // namespace
