#pragma once

#include <rdmapp/detail/prelude.h>
#include <verbena/local_mr.h>
#include <verbena/remote_mr.h>

namespace rdmapp {

using verbena::local_mr;
using verbena::remote_mr;

}  // namespace rdmapp
