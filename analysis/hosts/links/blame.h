// Which cables a survey's results accuse.
#pragma once

#include "analysis/hosts/links/survey.h"

namespace fabscope::links {

struct Blame {
  std::string cause;  ///< slow_link, packet_loss, link_down or miswired.
  int cable;          ///< `none` for an uplink that only its leaf is known of, and for the file.
  std::string summary, evidence, action;
  std::string direction{};    ///< As its first end sees it: tx, rx or both.
  std::vector<int> rivals{};  ///< Cables that would have given the same results.
  std::string leaf{};
};

std::vector<Blame> blame(const Survey& survey);

/// Like "the cable from leaf0 up1 to spine1 down0".
std::string name_of(const std::array<End, 2>& ends);

}  // namespace fabscope::links
