#pragma once

#include <verbena/batch.h>

#include "loop.h"
#include "regions.h"

namespace verbena::python {

class held_batch;

struct connection {
  std::shared_ptr<qp> pair;
  python::owner owner;
  // For `write_pages` and `read_pages`. A new batch would fault in its memory, which costs a tenth of the
  // copying.
  std::shared_ptr<held_batch> spare;
};

// A batch, and the memory that it names.
class held_batch : public std::enable_shared_from_this<held_batch> {
 public:
  explicit held_batch(connection const &through)
      : work(through.pair), through_{through.pair, through.owner} {}

  // Calls `add_to(work, slice)` with the buffer as registered memory.
  void add(py::handle buffer, use wanted, std::function<void(batch &, local_slice const &)> const &add_to);
  void write_pages(remote_mr const &remote, py::handle remote_pages, py::handle local, py::handle local_pages,
                   std::size_t page_size);
  void read_pages(remote_mr const &remote, py::handle remote_pages, py::handle local, py::handle local_pages,
                  std::size_t page_size);
  void clear();
  py::object submit(keeper also = {});

  batch work;

 private:
  connection through_;
  std::vector<keeper> kept_;
};

}  // namespace verbena::python
