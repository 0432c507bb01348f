#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <sstream>

namespace support {

// Checks a property with a fixed seed, whatever the environment says.
template <class Property>
void for_all(Property property, int cases = 300) {
  auto const result = rc::detail::checkTestable(property, rc::detail::TestMetadata(),
                                                rc::detail::TestParams{.seed = 1, .maxSuccess = cases});
  std::ostringstream told;
  rc::detail::printResultMessage(result, told);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << told.str();
}

}  // namespace support
