#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace fabscope::cuda_double {

struct Symbol {
  std::string name;
  std::byte* address;
  std::size_t bytes;
};

/// The symbol table of something that `dlopen` returned: the full one, unless it was stripped.
std::vector<Symbol> symbols_of(void* library);

/// Lifts the protection of the pages that hold these bytes.
void make_writable(void* data, std::size_t bytes);

/// Overwrites a function with a jump to `target`. If `argument` is given, it replaces the first.
void divert(const Symbol& function, void* target, const void* argument = nullptr);

[[noreturn]] void give_up(const std::string& why);

}  // namespace fabscope::cuda_double
