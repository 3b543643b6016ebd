#pragma once

#include <cstddef>
#include <span>

namespace fabscope::plugin {

template <typename T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span{&value, 1});
}

template <typename T>
std::span<std::byte> writable_bytes_of(T& value) {
  return std::as_writable_bytes(std::span{&value, 1});
}

}  // namespace fabscope::plugin
