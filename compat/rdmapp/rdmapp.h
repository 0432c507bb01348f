#pragma once

#include <rdmapp/cq.h>
#include <rdmapp/cq_poller.h>
#include <rdmapp/device.h>
#include <rdmapp/error.h>
#include <rdmapp/executor.h>
#include <rdmapp/mr.h>
#include <rdmapp/pd.h>
#include <rdmapp/qp.h>
#include <rdmapp/srq.h>
#include <rdmapp/task.h>
