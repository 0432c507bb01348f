#pragma once

#include <rdmapp/device.h>
#include <rdmapp/mr.h>
#include <verbena/pd.h>

namespace rdmapp {

using verbena::pd;

}  // namespace rdmapp
