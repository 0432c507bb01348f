#pragma once

#include <rdmapp/detail/prelude.h>
#include <verbena/device.h>

namespace rdmapp {

using verbena::device;
using verbena::device_list;

}  // namespace rdmapp
