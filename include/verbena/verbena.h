#pragma once

// The core of the library: everything but <verbena/asio.h> and <verbena/rpc.h>.

#include <verbena/batch.h>
#include <verbena/buffer_pool.h>
#include <verbena/callback.h>
#include <verbena/cancellation.h>
#include <verbena/channel.h>
#include <verbena/connect.h>
#include <verbena/cq.h>
#include <verbena/cq_poller.h>
#include <verbena/datagram_qp.h>
#include <verbena/device.h>
#include <verbena/device_events.h>
#include <verbena/error.h>
#include <verbena/event.h>
#include <verbena/grant.h>
#include <verbena/layout.h>
#include <verbena/loop.h>
#include <verbena/loop_thread.h>
#include <verbena/pd.h>
#include <verbena/qp.h>
#include <verbena/result.h>
#include <verbena/scope.h>
#include <verbena/semaphore.h>
#include <verbena/signal.h>
#include <verbena/sleep.h>
#include <verbena/srq.h>
#include <verbena/task.h>
#include <verbena/when_all.h>
#include <verbena/when_any.h>
