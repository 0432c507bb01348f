#pragma once

namespace verbena::detail {

// A place in at most one intrusive list. A copy is in none.
struct link {
  link() = default;
  link(link const & /*other*/) noexcept {}
  link &operator=(link const &) = delete;

  bool is_linked() const { return next_link != nullptr; }

  void unlink() {
    if (!is_linked()) return;
    previous_link->next_link = next_link;
    next_link->previous_link = previous_link;
    next_link = nullptr;
  }

  link *next_link = nullptr;
  link *previous_link;
};

// A ring of links through one head. It owns nothing and never allocates.
template <class T>
class list {
 public:
  class iterator {
   public:
    explicit iterator(link *at) : at_(at) {}
    T &operator*() const { return static_cast<T &>(*at_); }
    void operator++() { at_ = at_->next_link; }
    bool operator==(iterator const &) const = default;

   private:
    link *at_;
  };

  list() { head_.next_link = head_.previous_link = &head_; }
  list(list const &) = delete;

  bool empty() const { return head_.next_link == &head_; }
  T &front() const { return static_cast<T &>(*head_.next_link); }
  T &back() const { return static_cast<T &>(*head_.previous_link); }
  iterator begin() { return iterator(head_.next_link); }
  iterator end() { return iterator(&head_); }

  void push_back(T &item) { append(item, item); }

  void push_front(T &item) {
    link &added = item;
    added.previous_link = &head_;
    added.next_link = head_.next_link;
    head_.next_link->previous_link = &added;
    head_.next_link = &added;
  }

  T &pop_front() {
    link &first = *head_.next_link;
    head_.next_link = first.next_link;
    first.next_link->previous_link = &head_;
    first.next_link = nullptr;
    return static_cast<T &>(first);
  }

  // Moves the items of `from` up to and including `last` to our end.
  template <class Derived>
  void take(list<Derived> &from, Derived &last) {
    link &first = *from.head_.next_link;
    from.head_.next_link = last.next_link;
    last.next_link->previous_link = &from.head_;
    append(first, last);
  }

  void take_all(list &from) {
    if (!from.empty()) take(from, from.back());
  }

 private:
  template <class>
  friend class list;

  // In this order g++ cannot pack two of the pointers into a vector register, which costs more.
  void append(link &first, link &last) {
    auto *const before = head_.previous_link;
    last.next_link = &head_;
    before->next_link = &first;
    first.previous_link = before;
    head_.previous_link = &last;
  }

  link head_;
};

}  // namespace verbena::detail
