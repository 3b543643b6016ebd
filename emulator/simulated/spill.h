#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>
#include <vector>

#include "plugin/os/descriptor.h"

namespace fabscope::simulated {

/// Each rank's rows, kept in a file without a name so that memory does not grow with the run.
template <typename Row>
class Spill {
 public:
  Spill(const std::filesystem::path& folder, int ranks) : ranks_(ranks) {
    std::string name = folder / "spill-XXXXXX";
    file_ = Descriptor{::mkostemp(name.data(), O_CLOEXEC)};
    check(file_ && ::unlink(name.c_str()) == 0);
  }

  void add(int rank, const Row& row) {
    auto& [newest, blocks] = ranks_[rank];
    newest.push_back(row);
    if (newest.size() < block_rows) return;
    blocks.push_back(written_++);
    check(::write(file_.get(), newest.data(), block_bytes) == block_bytes);
    newest.clear();
  }

  [[nodiscard]] std::vector<Row> read(int rank) const {
    const auto& [newest, blocks] = ranks_[rank];
    std::vector<Row> rows(blocks.size() * block_rows);
    for (std::size_t i = 0; i < blocks.size(); ++i)
      check(::pread(file_.get(), &rows[i * block_rows], block_bytes, blocks[i] * block_bytes) ==
            block_bytes);
    rows.insert(rows.end(), newest.begin(), newest.end());
    return rows;
  }

 private:
  static constexpr std::size_t block_rows = 8;
  static constexpr ssize_t block_bytes = block_rows * sizeof(Row);

  struct Rows {
    std::vector<Row> newest;
    std::vector<std::uint32_t> blocks;
  };

  static void check(bool has_worked) {
    if (!has_worked)
      throw std::system_error{errno ? errno : ENOSPC, std::generic_category(),
                              "cannot keep the records in --out"};
  }

  Descriptor file_;
  std::uint32_t written_ = 0;
  std::vector<Rows> ranks_;
};

}  // namespace fabscope::simulated
