#include "schedule/weights.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "schedule/estimate.h"

namespace kiln::schedule {
namespace {

using Sink = std::function<void(std::span<const std::byte>)>;

void writePanel(const Tensor& panel, int64_t paddedWidth, std::vector<std::byte>& buffer, const Sink& sink) {
  const int64_t rowBytes = panel.shape().back() * byteSize(panel.dtype());
  const int64_t paddedBytes = paddedWidth * byteSize(panel.dtype());
  const int64_t rows = panel.byteCount() / rowBytes;
  buffer.resize(rows * paddedBytes);
  panel.copyTo(buffer.data());
  for (int64_t row = rows; paddedBytes > rowBytes && row-- > 0;) {
    std::byte* padded = buffer.data() + row * paddedBytes;
    std::memmove(padded, buffer.data() + row * rowBytes, rowBytes);
    std::memset(padded + rowBytes, 0, paddedBytes - rowBytes);
  }
  sink(buffer);
}

void writeBatches(const Weights& weights, const Tensor& source, size_t batchRank, const Sink& sink) {
  const Tensor::Dims& shape = source.shape();
  const Tensor::Dims& strides = source.strides();
  if (batchRank > 0) {
    for (int64_t i = 0; i < shape[0]; ++i) {
      const Tensor batch =
          source.view({shape.begin() + 1, shape.end()}, {strides.begin() + 1, strides.end()}, i * strides[0]);
      writeBatches(weights, batch, batchRank - 1, sink);
    }
    return;
  }
  std::vector<std::byte> buffer;
  for (int64_t column = 0; column < shape.back(); column += weights.panelWidth) {
    Tensor::Dims panel = shape;
    panel.back() = std::min(weights.panelWidth, shape.back() - column);
    writePanel(source.view(panel, strides, column * strides.back()), roundUp(panel.back(), weights.lanes),
               buffer, sink);
  }
}

}  // namespace

int64_t Weights::byteCount() const {
  if (panelWidth == 0 || source.byteCount() == 0) return source.byteCount();
  const int64_t columns = source.shape().back();
  return source.byteCount() / columns * roundUp(columns, lanes);
}

void Weights::write(const Sink& sink) const {
  if (source.byteCount() == 0) return;
  if (panelWidth > 0) {
    writeBatches(*this, source, batchRank, sink);
    return;
  }
  const Tensor dense = source.isRowMajor() ? source : source.contiguous();
  sink({dense.data(), static_cast<size_t>(dense.byteCount())});
}

}  // namespace kiln::schedule
