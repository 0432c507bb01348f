#pragma once

#include <rdmapp/pd.h>
#include <verbena/srq.h>

namespace rdmapp {

using verbena::srq;

}  // namespace rdmapp
