#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "launch/process/scratch_folder.h"

namespace fabscope::testing {

/// The sysfs of a DGX that is set up rightly. Eight InfiniBand NICs share a PCIe switch with a GPU
/// each. On root ports, mlx5_1 and 7 are for storage, and mlx5_2 and 8 for management.
class DgxTree {
 public:
  struct Shape {
    bool is_b300 = false;  ///< Gen6 switches with Gen5 uplinks, and 800G ports. It is assumed.
    bool has_gpus = true;
    bool is_roce = false;  ///< Of the eight.
  };
  static constexpr const char* rails =
      "mlx5_0:1, mlx5_3:1, mlx5_4:1, mlx5_5:1, mlx5_6:1, mlx5_9:1, mlx5_10:1, mlx5_11:1";

  explicit DgxTree(Shape shape);

  [[nodiscard]] std::filesystem::path root() const { return folder_.path(); }
  [[nodiscard]] std::filesystem::path sysfs() const { return root() / "sys"; }
  /// Writes a file of a NIC's port, such as "state".
  void set(int nic, const std::string& file, const std::string& line) const;
  void unplug(int nic) const;

  /// `chain` has the addresses from the root port down. Returns the last one's folder.
  std::filesystem::path add_pci_device(const std::vector<std::string>& chain, int node,
                                       int gtransfers_per_s = 32) const;
  void add_nic(int nic, const std::filesystem::path& function, bool is_roce,
               const std::string& rate) const;

 private:
  ScratchFolder folder_;
};

}  // namespace fabscope::testing
