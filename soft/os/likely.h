#pragma once

// Unlike [[likely]], this reaches each part of a condition, so that the short paths run straight.
#define SOFT_LIKELY(condition) (__builtin_expect((condition), true) != 0)
