// A program for rdmapp. It also catches, by its type, what the library throws.
#include <rdmapp/rdmapp.h>

#include <typeinfo>

int main() {
  if (rdmapp::device(0, 1).port_num() != 1) return 1;
  try {
    verbena::device const absent("absent");
  } catch (verbena::error const &thrown) {
    return thrown.code() == verbena::errc::no_device && typeid(thrown) == typeid(verbena::error) ? 0 : 1;
  }
  return 1;
}
