#pragma once

// What the manual's fragments may use without declaring it. They are compiled, and never linked.

#include <dlfcn.h>
#include <verbena/verbena.h>
#include <verbena_soft.h>

#include <cstdio>

using namespace std::chrono_literals;

extern std::shared_ptr<verbena::pd> pd;
extern std::shared_ptr<verbena::cq> cq;
extern std::shared_ptr<verbena::qp> qp;
extern verbena::listener listener;
extern verbena::scope tasks;
extern verbena::message message;

extern std::shared_ptr<verbena::local_mr> region, copy, matrix, headers, payloads;
extern verbena::local_slice buffer;
extern verbena::remote_mr remote;
extern verbena::layout column, next_column;
extern std::size_t rows, row_bytes;
extern std::vector<std::uint8_t> bytes, welcome;
extern verbena_soft_control_fn *control;

bool is_known(std::span<std::uint8_t const> user_data);
verbena::task<void> serve(std::shared_ptr<verbena::qp> client);
void read_with_a_revoked_key();
