// fabscope's own pass marks. launch/suites/pass-marks.toml has their values.
#pragma once

#include <array>
#include <filesystem>

namespace fabscope::links {

struct Marks {
  struct Spec {
    const char* key;
    double Marks::*limit;
    const char* meaning;
    bool is_maximum = false;
  };

  double link_of_predicted, link_of_peers, link_loss, links_covered;
  double pair_of_line_rate, pair_of_peers;
  double allreduce_of_predicted, alltoall_of_predicted;
};

inline constexpr std::array<Marks::Spec, 8> mark_specs{{
    {"link-of-predicted", &Marks::link_of_predicted, "The worst link, of its predicted rate"},
    {"link-of-peers", &Marks::link_of_peers, "The worst link, of its peers' rate"},
    {"link-loss", &Marks::link_loss, "The worst link's packets that were sent again", true},
    {"links-covered", &Marks::links_covered, "Links that were loaded in each direction"},
    {"pair-of-line-rate", &Marks::pair_of_line_rate, "The worst host's best pair, of line rate"},
    {"pair-of-peers", &Marks::pair_of_peers, "The worst host's best pair, of the median host's"},
    {"allreduce-of-predicted", &Marks::allreduce_of_predicted, "AllReduce, of its predicted BusBW"},
    {"alltoall-of-predicted", &Marks::alltoall_of_predicted, "AllToAll, of its predicted BusBW"},
}};

/// What the file leaves out stays as it is in `marks`. Throws InputError.
Marks read_marks(const std::filesystem::path& file, Marks marks = {});

}  // namespace fabscope::links
