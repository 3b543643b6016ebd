#include "tests/cuda_double/symbols.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

namespace fabscope::cuda_double {
namespace {

template <typename T>
std::vector<T> read_at(std::ifstream& file, std::size_t offset, std::size_t bytes) {
  std::vector<T> values(bytes / sizeof(T));
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(bytes));
  return values;
}

}  // namespace

std::vector<Symbol> symbols_of(void* library) {
  link_map* map = nullptr;
  if (!library || ::dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) give_up(::dlerror());
  std::ifstream file{*map->l_name ? map->l_name : "/proc/self/exe", std::ios::binary};
  const auto header = read_at<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr)).front();
  const auto sections =
      read_at<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  const bool is_stripped = std::ranges::count(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type) == 0;
  std::vector<Symbol> symbols;
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != (is_stripped ? SHT_DYNSYM : SHT_SYMTAB)) continue;
    const Elf64_Shdr& strings = sections[section.sh_link];
    const auto names = read_at<char>(file, strings.sh_offset, strings.sh_size);
    for (const Elf64_Sym& symbol : read_at<Elf64_Sym>(file, section.sh_offset, section.sh_size)) {
      if (symbol.st_shndx == SHN_UNDEF) continue;
      symbols.push_back({&names[symbol.st_name],
                         std::bit_cast<std::byte*>(map->l_addr + symbol.st_value), symbol.st_size});
    }
  }
  return symbols;
}

void make_writable(void* data, std::size_t bytes) {
  const std::size_t into_page = std::bit_cast<std::uintptr_t>(data) % ::getpagesize();
  if (::mprotect(static_cast<std::byte*>(data) - into_page, into_page + bytes,
                 PROT_READ | PROT_WRITE | PROT_EXEC) != 0) {
    give_up("cannot make a library's pages writable");
  }
}

void divert(const Symbol& function, void* target, const void* argument) {
  std::string code;
  const auto load = [&](const char* instruction, const void* value) {
    code.append(instruction).append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  if (argument) load("\x48\xbf", argument);  // movabs rdi
  load("\x48\xb8", target);                  // movabs rax
  code += "\xff\xe0";                        // jmp rax
  // Where functions start at multiples of 16 bytes, a short one is followed by padding.
  const bool is_aligned = std::bit_cast<std::uintptr_t>(function.address) % 16 == 0;
  if (std::max<std::size_t>(function.bytes, is_aligned ? 16 : 0) < code.size()) {
    give_up(function.name + " is too short to divert");
  }

  make_writable(function.address, code.size());
  std::memcpy(function.address, code.data(), code.size());
}

void give_up(const std::string& why) {
  std::fprintf(stderr, "CUDA double: %s\n", why.c_str());
  std::abort();
}

}  // namespace fabscope::cuda_double
