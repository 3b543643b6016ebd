#pragma once

#include <string>
#include <vector>

namespace fabscope {

/// Columns of text, right-aligned and as wide as their widest cell.
class Table {
 public:
  struct Banner {
    std::size_t first, last;
    std::string title;
  };

  /// The first `left` columns are aligned to the left.
  explicit Table(std::size_t left = 0) : left_{left} {}

  void add_row(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }
  /// A title over the columns from `first` to `last`.
  void add_banner(std::size_t first, std::size_t last, std::string title) {
    banners_.push_back({first, last, std::move(title)});
  }

  [[nodiscard]] std::size_t rows() const { return rows_.size(); }
  [[nodiscard]] std::size_t left() const { return left_; }
  [[nodiscard]] const std::vector<std::string>& row(std::size_t index) const {
    return rows_[index];
  }
  [[nodiscard]] const std::vector<Banner>& banners() const { return banners_; }
  [[nodiscard]] std::string render() const;

 private:
  std::size_t left_;
  std::vector<std::vector<std::string>> rows_;
  std::vector<Banner> banners_;
};

/// What the text and the HTML report both show. Any part may be empty.
struct TitledTable {
  std::string title;
  Table table{};
  std::size_t heading_rows = 1;
  std::string preface{}, footnote{};
};

using Tables = std::vector<TitledTable>;

/// Replaces control characters, so that a user's text cannot steer the terminal.
std::string printable(std::string_view text);

}  // namespace fabscope
