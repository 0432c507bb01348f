#pragma once

// Typed calls over a channel, with bulk data by one-sided transfers.

#include <verbena/rpc/client.h>
#include <verbena/rpc/protobuf.h>
#include <verbena/rpc/service.h>
#include <verbena/verbena.h>
