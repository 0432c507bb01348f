#include "settings/numbers.h"

#include <gtest/gtest.h>

namespace {

TEST(Number, IsDecimalWhateverItStartsWith) {
  EXPECT_EQ(soft::parse_number("010"), 10U);
  EXPECT_EQ(soft::parse_number("09"), 9U);
  EXPECT_EQ(soft::parse_number("0x10"), std::nullopt);
}

TEST(Number, TakesNoUnit) { EXPECT_EQ(soft::parse_number("1K"), std::nullopt); }

TEST(Size, HasUnitsThatArePowersOf1024) {
  EXPECT_EQ(soft::parse_size("3b"), 3U);
  EXPECT_EQ(soft::parse_size("3kB"), 3ULL << 10);
  EXPECT_EQ(soft::parse_size("3MiB"), 3ULL << 20);
  EXPECT_EQ(soft::parse_size("3g"), 3ULL << 30);
  EXPECT_EQ(soft::parse_size("3 Ti"), 3ULL << 40);
}

TEST(Size, IsRefusedWhereItWouldWrap) {
  EXPECT_EQ(soft::parse_size("16777215T"), 16777215ULL << 40);
  EXPECT_EQ(soft::parse_size("16777216T"), std::nullopt);
  EXPECT_EQ(soft::parse_size("18446744073709551616"), std::nullopt);
}

TEST(Size, IsRefusedWithAnythingElseAroundIt) {
  for (auto const *text :
       {"", "K", "B", " 4", "4 ", "4  K", "4KK", "4iB", "4BB", "4KiBs", "4X", "1.5K", "-4K"})
    EXPECT_EQ(soft::parse_size(text), std::nullopt) << text;
}

}  // namespace
