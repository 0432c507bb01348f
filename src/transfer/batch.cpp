#include <verbena/batch.h>

#include "base/errors.h"
#include "base/impl_of.h"
#include "transfer/request_chain.h"
#include "transfer/staging.h"

namespace verbena {

using detail::verb;

class batch::impl final : public detail::request_chain {
 public:
  explicit impl(std::shared_ptr<qp> through)
      : request_chain(detail::impl_access::pointer_of(detail::required(through, "a batch's qp")), true,
                      "a batch"),
        qp_(std::move(through)) {}

  void add_one(verb what, remote_mr const &remote, memory const &local, std::uint64_t operand = 0,
               std::uint64_t swap = 0) {
    described model(pair().sends, what, {local.slice, detail::form::registered}, remote, operand, swap);
    check_ranges(pair(), model);
    add(model, model.slice(), 0, 1);
    keep(local);
  }

  void add_pages(verb what, remote_mr const &remote, pages theirs, memory const &local, pages ours,
                 std::size_t page_size) {
    check_pages(remote, theirs, local.slice, ours, page_size);
    described const model(pair().sends, what, {}, remote);
    // Longer requests would be no faster, and would make progress and cancelling coarse.
    auto const most_merged = std::min<std::size_t>(1 << 20, pair().sends.limits.longest) / page_size;
    for (std::size_t first = 0, count = 1; first != ours.size(); first += count) {
      for (count = 1; count < most_merged && first + count != ours.size() &&
                      ours[first + count] == ours[first] + count &&
                      theirs[first + count] == theirs[first] + count;)
        ++count;
      add(model, local.slice.slice(ours[first] * page_size, count * page_size), theirs[first] * page_size,
          count);
    }
    keep(local);
  }

  // By request, how many operations are done once it is.
  std::vector<std::size_t> done_with;
  std::vector<std::shared_ptr<local_mr>> regions;
  bool is_fenced = false;

 private:
  struct described final : detail::operation {
    using operation::operation;
  };

  void keep(memory const &local) {
    if (local.region && (regions.empty() || regions.back() != local.region)) regions.push_back(local.region);
  }

  void add(detail::request const &model, local_slice const &local, std::uint64_t offset,
           std::size_t operations) {
    auto const before = done_with.empty() ? 0 : done_with.back();
    request_chain::add(model, local, offset, is_fenced);
    is_fenced = false;
    done_with.resize(requests().size(), before);
    done_with.back() += operations;
  }

  static void check_pages(remote_mr const &remote, pages theirs, local_slice const &local, pages ours,
                          std::size_t page_size) {
    if (page_size == 0 || theirs.size() != ours.size()) {
      throw detail::failure(
          detail::errno_code(EINVAL),
          "a batch needs as many remote pages as local ones, of 1 byte at least: here are {} "
          "and {}, of {}",
          theirs.size(), ours.size(), page_size);
    }
    auto const check = [&](pages indices, std::size_t length, char const *whose) {
      auto const beyond =
          std::ranges::find_if(indices, [&](auto index) { return index >= length / page_size; });
      if (beyond == indices.end()) return;
      throw detail::failure(errc::out_of_bounds,
                            "page {} is out of bounds: the {} memory has {} pages of {} bytes", *beyond,
                            whose, length / page_size, page_size);
    };
    check(theirs, remote.slice(0).length(), "remote");
    check(ours, local.length(), "local");
  }

  std::shared_ptr<qp> qp_;
};

batch::memory::memory(std::shared_ptr<local_mr> whole)
    : slice(detail::required(whole, "an operation's region").slice()), region(std::move(whole)) {}

batch::batch(std::shared_ptr<qp> through) : impl_(std::make_shared<impl>(std::move(through))) {}

void batch::write(remote_mr const &remote, memory const &local) {
  impl_->add_one(verb::write, remote, local);
}
void batch::read(remote_mr const &remote, memory const &local) { impl_->add_one(verb::read, remote, local); }
void batch::send(memory const &local) { impl_->add_one(verb::send, {}, local); }

void batch::write_with_imm(remote_mr const &remote, memory const &local, std::uint32_t imm) {
  impl_->add_one(verb::write_with_imm, remote, local, imm);
}

void batch::send_with_imm(memory const &local, std::uint32_t imm) {
  impl_->add_one(verb::send_with_imm, {}, local, imm);
}

void batch::fetch_and_add(remote_mr const &remote, memory const &local, std::uint64_t add) {
  impl_->add_one(verb::fetch_and_add, remote, local, add);
}

void batch::compare_and_swap(remote_mr const &remote, memory const &local, std::uint64_t compare,
                             std::uint64_t swap) {
  impl_->add_one(verb::compare_and_swap, remote, local, compare, swap);
}

void batch::write_pages(remote_mr const &remote, pages remote_pages, memory const &local, pages local_pages,
                        std::size_t page_size) {
  impl_->add_pages(verb::write, remote, remote_pages, local, local_pages, page_size);
}

void batch::read_pages(remote_mr const &remote, pages remote_pages, memory const &local, pages local_pages,
                       std::size_t page_size) {
  impl_->add_pages(verb::read, remote, remote_pages, local, local_pages, page_size);
}

void batch::fence() { impl_->is_fenced = true; }

void batch::clear() {
  impl_->clear();
  impl_->done_with.clear();
  impl_->regions.clear();
  impl_->is_fenced = false;
}

task<void> batch::submit() { return impl::run(impl_); }

std::size_t batch::size() const { return impl_->done_with.empty() ? 0 : impl_->done_with.back(); }

std::size_t batch::completed() const {
  return impl_->completed() != 0 ? impl_->done_with[impl_->completed() - 1] : 0;
}

}  // namespace verbena
