#include <cstring>

#include "connection.h"

namespace verbena::python {
namespace {

std::uint32_t page_index(std::integral auto index) {
  if (!std::in_range<std::uint32_t>(index))
    throw error(errc::out_of_bounds, "there is no page " + std::to_string(index));
  return static_cast<std::uint32_t>(index);
}

template <class Integer>
std::vector<std::uint32_t> indices_in(py::buffer_info const &array) {
  std::vector<std::uint32_t> indices(static_cast<std::size_t>(array.size));
  py::ssize_t offset = 0;
  for (auto &each : indices) {
    Integer index = 0;
    std::memcpy(&index, static_cast<std::byte const *>(array.ptr) + offset, sizeof index);
    each = page_index(index);
    offset += array.strides[0];
  }
  return indices;
}

std::vector<std::uint32_t> page_indices(py::handle given) {
  // The usual arrays are read in place: an object for each element would be felt beside the copying.
  if (py::isinstance<py::buffer>(given)) {
    auto const array = py::reinterpret_borrow<py::buffer>(given).request();
    auto const is_list_of = [&](char const *format) { return array.ndim == 1 && array.format == format; };
    if (is_list_of("i")) return indices_in<int>(array);
    if (is_list_of("I")) return indices_in<unsigned>(array);
    if (is_list_of("l")) return indices_in<long>(array);
    if (is_list_of("L")) return indices_in<unsigned long>(array);
  }
  // Any other array makes a list far faster than it makes its elements one by one.
  auto const all =
      py::hasattr(given, "tolist") ? given.attr("tolist")() : py::reinterpret_borrow<py::object>(given);
  std::vector<std::uint32_t> indices;
  for (auto const each : all) {
    if (PyBool_Check(each.ptr())) throw py::type_error("pages are given by their indices, not by a mask");
    auto const index = PyNumber_AsSsize_t(each.ptr(), nullptr);
    if (index == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
    indices.push_back(page_index(index));
  }
  return indices;
}

}  // namespace

void held_batch::add(py::handle buffer, use wanted,
                     std::function<void(batch &, local_slice const &)> const &add_to) {
  auto const local = registered_in(*through_.pair->pd_ptr(), buffer, wanted);
  add_to(work, local.range);
  kept_.push_back(local.kept);
}

void held_batch::write_pages(remote_mr const &remote, py::handle remote_pages, py::handle local,
                             py::handle local_pages, std::size_t page_size) {
  auto const to = page_indices(remote_pages);
  auto const from = page_indices(local_pages);
  add(local, use::source,
      [&](batch &list, auto &slice) { list.write_pages(remote, to, slice, from, page_size); });
}

void held_batch::read_pages(remote_mr const &remote, py::handle remote_pages, py::handle local,
                            py::handle local_pages, std::size_t page_size) {
  auto const from = page_indices(remote_pages);
  auto const to = page_indices(local_pages);
  add(local, use::destination,
      [&](batch &list, auto &slice) { list.read_pages(remote, from, slice, to, page_size); });
}

void held_batch::clear() {
  work.clear();
  // Their finalizers may add to this batch.
  auto const dropped = std::exchange(kept_, {});
}

py::object held_batch::submit(keeper also) {
  return coroutine(through_.owner, work.submit(), {shared_from_this(), std::move(also)});
}

void bind_batches(py::module_ &module) {
  using immediate = std::optional<std::uint32_t>;
  sealed_class<held_batch>(module, "Batch",
                           "A list of operations, built once and submitted any number of times.")
      .def(
          "send",
          [](held_batch &self, py::handle data, immediate imm) {
            self.add(data, use::source, [&](batch &list, auto &slice) {
              imm ? list.send_with_imm(slice, *imm) : list.send(slice);
            });
          },
          "data"_a, py::kw_only(), "immediate"_a = py::none())
      .def(
          "write",
          [](held_batch &self, remote_mr const &remote, py::handle data, immediate imm) {
            self.add(data, use::source, [&](batch &list, auto &slice) {
              imm ? list.write_with_imm(remote, slice, *imm) : list.write(remote, slice);
            });
          },
          "remote"_a, "data"_a, py::kw_only(), "immediate"_a = py::none())
      .def(
          "read",
          [](held_batch &self, remote_mr const &remote, py::handle into) {
            self.add(into, use::destination, [&](batch &list, auto &slice) { list.read(remote, slice); });
          },
          "remote"_a, "into"_a)
      .def(
          "fetch_and_add",
          [](held_batch &self, remote_mr const &remote, py::handle into, std::uint64_t add) {
            self.add(into, use::destination,
                     [&](batch &list, auto &slice) { list.fetch_and_add(remote, slice, add); });
          },
          "remote"_a, "into"_a, "add"_a)
      .def(
          "compare_and_swap",
          [](held_batch &self, remote_mr const &remote, py::handle into, std::uint64_t compare,
             std::uint64_t swap) {
            self.add(into, use::destination,
                     [&](batch &list, auto &slice) { list.compare_and_swap(remote, slice, compare, swap); });
          },
          "remote"_a, "into"_a, "compare"_a, "swap"_a)
      .def("write_pages", by_reference(&held_batch::write_pages), "remote"_a, "remote_pages"_a, "local"_a,
           "local_pages"_a, py::kw_only(), "page_size"_a)
      .def("read_pages", by_reference(&held_batch::read_pages), "remote"_a, "remote_pages"_a, "local"_a,
           "local_pages"_a, py::kw_only(), "page_size"_a)
      .def("fence", [](held_batch &self) { self.work.fence(); })
      .def("clear", by_reference(&held_batch::clear))
      .def("submit", [](held_batch &self) { return self.submit(); })
      .def_property_readonly("completed", [](held_batch const &self) { return self.work.completed(); })
      .def("__len__", [](held_batch const &self) { return self.work.size(); });
}

}  // namespace verbena::python
