#include "host/base/text.h"

#include <gtest/gtest.h>

namespace hotrow::test {
namespace {

TEST(Text, OnlyWhatATerminalWouldActOnIsEscaped) {
  EXPECT_EQ(printable("a \\ ~ \u00a0 é 日本 \u2027"), "a \\ ~ \u00a0 é 日本 \u2027");
  EXPECT_EQ(printable(std::string("\0\t\n\r\x1b\x7f", 6)), R"(\x00\x09\x0a\x0d\x1b\x7f)");
  EXPECT_EQ(printable("\u009b|\u2028|\xff|\xc3"), R"(\xc2\x9b|\xe2\x80\xa8|\xff|\xc3)");
  // This one has the rest of the line written from right to left.
  EXPECT_EQ(printable(std::string{'\xe2', '\x80', '\xae'}), R"(\xe2\x80\xae)");
  EXPECT_EQ(printable_lines("a\r\n\nb\n"), "a\\x0d\n\nb\n");
}

}  // namespace
}  // namespace hotrow::test
