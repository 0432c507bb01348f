#pragma once

#include <rdmapp/device.h>
#include <rdmapp/error.h>
#include <verbena/cq.h>

namespace rdmapp {

using verbena::cq;

}  // namespace rdmapp
