// AddressSanitizer wants to be loaded first in case another library has a malloc, which ours do not.
// `verbena run` says so in ASAN_OPTIONS, but a script or a test runner may replace those.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is the sanitizer's.
extern "C" [[gnu::visibility("default")]] char const *__asan_default_options() {
  return "verify_asan_link_order=0";
}
