#pragma once

#include <string>
#include <vector>

namespace fabscope {

/// Columns of text, right-aligned and as wide as their widest cell.
class Table {
 public:
  /// The first `left` columns are aligned to the left.
  explicit Table(std::size_t left = 0) : left_{left} {}

  void add_row(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }
  /// A title over the columns from `first` to `last`.
  void add_banner(std::size_t first, std::size_t last, std::string title) {
    banners_.push_back({first, last, std::move(title)});
  }

  [[nodiscard]] std::size_t rows() const { return rows_.size(); }
  [[nodiscard]] std::string render() const;

 private:
  struct Banner {
    std::size_t first, last;
    std::string title;
  };

  std::size_t left_;
  std::vector<std::vector<std::string>> rows_;
  std::vector<Banner> banners_;
};

/// Replaces control characters, so that a user's text cannot steer the terminal.
std::string printable(std::string_view text);

}  // namespace fabscope
