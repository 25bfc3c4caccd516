#pragma once

#include <bit>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "support/error.h"

namespace kiln::frontend::onnx {

[[noreturn]] inline void corrupt(std::string_view cause) {
  throw ModelError("the model is corrupt, cut short or not ONNX: {}", cause);
}

/// Steps through the fields of a Protocol Buffers message. Where protozero would assert, this throws.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  /// Moves on to the next field, if there is one.
  bool next() {
    try {
      protozero::pbf_reader reader(rest_.data(), rest_.size());
      if (!reader.next()) return false;
      number_ = reader.tag();
      wire_ = reader.wire_type();
      if (wire_ == Wire::varint) bits_ = reader.get_uint64();
      if (wire_ == Wire::fixed32) bits_ = reader.get_fixed32();
      if (wire_ == Wire::fixed64) bits_ = reader.get_fixed64();
      rest_.remove_prefix(rest_.size() - reader.length());
      if (isPacked()) readBytes();
      return true;
    } catch (const protozero::end_of_buffer_exception&) {
      corrupt("a field runs past the end of its message");
    } catch (const protozero::exception&) {
      corrupt("a field is not valid Protocol Buffers");
    }
  }

  uint32_t number() const { return number_; }

  int64_t integer() const {
    expect(Wire::varint);
    return static_cast<int64_t>(bits_);
  }

  /// A string or a nested message.
  std::string_view bytes() const {
    expect(Wire::length_delimited);
    return bytes_;
  }

  /// Appends the values of a repeated field, packed or not.
  void appendIntegers(std::vector<int64_t>& values) const {
    if (!isPacked()) {
      values.push_back(integer());
      return;
    }
    const char* end = bytes_.data() + bytes_.size();
    try {
      for (const char* at = bytes_.data(); at != end;) values.push_back(protozero::decode_varint(&at, end));
    } catch (const protozero::exception&) {
      corrupt("a list of integers is not valid Protocol Buffers");
    }
  }

  /// The little-endian bytes of a repeated field of floats (`width` 4) or doubles (8), packed or not.
  std::string_view fixedWidthBytes(size_t width) const {
    static_assert(std::endian::native == std::endian::little);
    if (isPacked() && bytes_.size() % width == 0) return bytes_;
    expect(width == sizeof(float) ? Wire::fixed32 : Wire::fixed64);
    return {reinterpret_cast<const char*>(&bits_), width};
  }

  bool isPacked() const { return wire_ == Wire::length_delimited; }

 private:
  using Wire = protozero::pbf_wire_type;

  void expect(Wire wire) const {
    if (wire_ != wire) corrupt("a field has the wrong type");
  }

  /// protozero keeps 32 bits of a length, and a graph with its weights can be longer.
  void readBytes() {
    const char* at = rest_.data();
    const char* end = at + rest_.size();
    const uint64_t length = protozero::decode_varint(&at, end);
    if (length > static_cast<uint64_t>(end - at)) throw protozero::end_of_buffer_exception();
    bytes_ = {at, length};
    rest_ = {at + length, end};
  }

  uint32_t number_ = 0;
  Wire wire_ = Wire::unknown;
  uint64_t bits_ = 0;
  std::string_view bytes_;
  std::string_view rest_;
};

}  // namespace kiln::frontend::onnx
