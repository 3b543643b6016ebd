// Sums up the stages of `fabscope accept`: which hosts go on, the findings, and the pass marks.
#pragma once

#include "analysis/hosts/doctor/diagnosis.h"
#include "analysis/hosts/links/cabling.h"
#include "analysis/hosts/links/marks.h"
#include "analysis/hosts/listed_host.h"
#include "analysis/render/json_values.h"

namespace fabscope::acceptance {

class Tally {
 public:
  struct Host {
    ListedHost listed;
    std::optional<doctor::Host> facts{};
    std::string failure{};   ///< The first cause; empty while it is healthy.
    bool takes_part = true;  ///< A host that has failed may still show which of its cables is bad.
  };

  Tally(const std::vector<ListedHost>& listed, const links::Marks& marks);

  /// `reasons` are by host: why it gave no facts.
  void add_doctor(const std::vector<std::string>& reasons, const links::Cabling& cabling);
  /// A host with fewer of the fabric's ports takes no further part.
  void require_rails(int rails);
  void add_screen(Json screen);
  void add_links(Json links);
  /// Call after the links' stage, however it ended.
  void judge_screen();
  /// `ring` has its hosts in their order.
  void add_suite(const Json& suite, const std::vector<ListedHost>& ring);
  /// A stage that did not run, or not to its end.
  void add_stage(const char* name, const std::string& status, const std::string& reason = "");

  [[nodiscard]] std::vector<ListedHost> those(bool (*are)(const Host&)) const;
  /// That of its first NIC; empty if not known.
  [[nodiscard]] std::string leaf_of(const ListedHost& host) const;
  /// Whether a link between switches drops everything, which would hang any job.
  [[nodiscard]] bool has_dead_uplink() const;
  /// Adds the verdict and all else to `head`, for accept.json.
  [[nodiscard]] Json finish(Json head) const;

  std::vector<Host> hosts;

 private:
  Host& host_named(const std::string& name);
  void add_finding(Json finding);
  /// Of the NICs' rate, what the uplinks leave to flows to the next so many hosts on their rails.
  [[nodiscard]] double share_left(const std::vector<ListedHost>& ring, std::size_t peers) const;

  links::Marks marks_;
  Json findings_ = Json::array(), stages_ = Json::array(), figures_ = Json::object(), screen_,
       links_ = Json::object();
  std::map<std::string, std::vector<std::string>> leaves_;  ///< By host and rail.
  std::vector<std::string> notes_;
};

}  // namespace fabscope::acceptance
