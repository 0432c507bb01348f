// Sends one column of a matrix without packing it. On mlx5 the device gathers it through an indirect key, and
// on other devices the same call gives the same bytes another way.
#include <verbena/verbena.h>

#include <iostream>
#include <numeric>

constexpr std::size_t rows = 8;
constexpr std::size_t columns = 10;

verbena::task<void> send_column(verbena::qp &qp, std::size_t index) {
  auto matrix = qp.pd_ptr()->allocate(rows * columns * sizeof(int));
  auto cells = matrix->as<int>();
  std::iota(cells.begin(), cells.end(), 0);

  auto column =
      verbena::layout::strided(matrix->slice(index * sizeof(int)), sizeof(int), columns * sizeof(int), rows);
  co_await qp.send(column);
  std::clog << "It went by " << to_string(column.way_taken()) << ".\n";
}

verbena::task<void> print_column(verbena::qp &qp) {
  std::array<int, rows> column{};
  co_await qp.recv(column.data(), sizeof column);
  std::cout << "The column:";
  for (int cell : column) std::cout << ' ' << cell;
  std::cout << '\n';
}

verbena::task<void> both_ends() {
  auto listener = co_await verbena::listen("127.0.0.1:0");
  auto address = listener.address();
  auto sender = co_await verbena::connect(address, {.qp = {.umr = true}});
  auto receiver = co_await listener.accept();
  co_await verbena::when_all(print_column(*receiver), send_column(*sender, 3));
}

int main() { verbena::run(both_ends()); }
