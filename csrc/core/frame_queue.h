// A bounded first-in, first-out queue of frames: a label and a fixed number of values each.
#pragma once

#include <algorithm>
#include <vector>

namespace csgan {

template <class Label, class Value>
class FrameQueue {
 public:
  // The vectors are zeroed, so their pages are resident from the start.
  FrameQueue(size_t capacity, size_t width)
      : width_(width), labels_(capacity), values_(capacity * width) {}

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  bool full() const { return size_ == labels_.size(); }
  const Label& front() const { return labels_[first_]; }

  // It must not be full.
  void push(const Label& label, const Value* values) {
    const size_t slot = (first_ + size_++) % labels_.size();
    labels_[slot] = label;
    std::copy_n(values, width_, &values_[slot * width_]);
  }

  // It must not be empty.
  template <class Destination>
  Label pop(Destination* values) {
    const Label label = front();
    std::copy_n(&values_[first_ * width_], width_, values);
    drop();
    return label;
  }
  void drop() {
    first_ = (first_ + 1) % labels_.size();
    --size_;
  }

 private:
  const size_t width_;
  std::vector<Label> labels_;
  std::vector<Value> values_;
  size_t first_ = 0, size_ = 0;
};

}  // namespace csgan
