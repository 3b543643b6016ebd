// fabscope-links: the test of every link, under MPI, with a rank for each NIC. The first rank runs
// the survey, and writes its result.
#include <fmt/format.h>

#include <fstream>
#include <thread>

#include "analysis/hosts/links/output.h"
#include "analysis/render/whole_file.h"
#include "emulator/lab_settings.h"
#include "emulator/world.h"
#include "launch/links/agent.h"
#include "plugin/os/host_name.h"
#include "workloads/input/json_text.h"

namespace fabscope::links {
namespace {

using Orders = std::vector<nlohmann::json>;
constexpr World::Tag tag = World::Tag::note;

void post(World& world, int to, const nlohmann::json& value) {
  const std::string text = json_text(value);
  world.post(to, tag, std::as_bytes(std::span{text}));
}

/// It sleeps meanwhile, to leave the CPUs to those that send.
nlohmann::json await(World& world, int from) {
  std::optional<World::Letter> letter;
  while (!(letter = world.take(tag, from))) std::this_thread::sleep_for(Seconds{1e-3});
  return nlohmann::json::parse(letter->bytes);
}

class RanksFabric final : public Fabric {
 public:
  RanksFabric(World& world, Agent& own) : world_{world}, own_{own} {}

  std::vector<Nic> nics() override {
    nics_.clear();
    for (const nlohmann::json& answer : ask(all("describe"))) {
      nics_.push_back(answer.at("nic"));
      is_infiniband_ = answer.at("is_infiniband");
    }
    return nics_;
  }

  [[nodiscard]] bool routes_by_label() const override { return !is_infiniband_; }

  std::vector<Path> trace(const std::vector<Flow>& flows) override {
    Orders answers = ask(with_targets(all("trace"), flows));
    std::vector<std::size_t> taken(answers.size());
    std::vector<Path> paths;
    paths.reserve(flows.size());
    for (const Flow& flow : flows) paths.push_back(answers[flow.from].at(taken[flow.from]++));
    return paths;
  }

  Round run(const std::vector<Flow>& flows, const std::vector<Flow>& echoes) override {
    Orders orders = all("listen");
    for (const Flow& flow : flows) orders[flow.to]["label"] = flow.label;
    const Orders handles = ask(orders);
    orders = all("connect");
    for (const Flow& flow : flows)
      orders[flow.from].update({{"label", flow.label}, {"handle", handles[flow.to]}});
    ask(orders);
    orders = with_targets(all("run"), echoes);
    for (nlohmann::json& order : orders) order["has_flows"] = !flows.empty();
    const Orders answers = ask(orders);
    Round round;
    for (const Flow& flow : flows) {
      round.deliveries.emplace_back(answers[flow.from].at("delivery")).bits_per_s =
          answers[flow.to].at("delivery").at("bits_per_s");
    }
    std::vector<std::size_t> taken(answers.size());
    for (const Flow& flow : echoes)
      round.echoes.push_back(answers[flow.from].at("echoes").at(taken[flow.from]++));
    return round;
  }

 private:
  [[nodiscard]] Orders all(const char* what) const { return Orders(world_.size(), {{"do", what}}); }

  [[nodiscard]] Orders with_targets(Orders orders, const std::vector<Flow>& flows) const {
    for (const Flow& flow : flows)
      orders[flow.from]["targets"].push_back(
          Prober::Target{nics_[flow.to].end.address, flow.label, flow.hops});
    return orders;
  }

  Orders ask(const Orders& orders) {
    for (int rank = 1; rank < world_.size(); ++rank) post(world_, rank, orders[rank]);
    world_.flush();
    Orders answers(1, own_.obey(orders[0]));
    for (int rank = 1; rank < world_.size(); ++rank) answers.push_back(await(world_, rank));
    return answers;
  }

  World& world_;
  Agent& own_;
  std::vector<Nic> nics_;
  bool is_infiniband_ = false;
};

/// The launcher may have put its own host first, so a host is known by its name where that tells.
const Request::Host& host_of(const Request& request, int rank, int rails) {
  const auto is_named = [name = host_name()](const Request::Host& host) {
    return host.own_name == name;
  };
  return std::ranges::count_if(request.hosts, is_named) == 1
             ? *std::ranges::find_if(request.hosts, is_named)
             : request.hosts.at(rank / rails);
}

int run(World& world, const char* file) {
  Request request;
  std::optional<Agent> agent;
  world.together([&] {
    std::ifstream text{file};
    if (!text)
      throw InputError{
          fmt::format("{} cannot read {}. All hosts must share --out.", host_name(), file)};
    request = nlohmann::json::parse(text);
    const int rails = world.size() / static_cast<int>(request.hosts.size());
    const Request::Host& host = host_of(request, world.rank(), rails);
    if (!host.lab_namespace.empty()) LabSettings{{host.lab_namespace}}.enter(0);
    agent.emplace(request, host, world.local_index() % rails);
  });
  if (world.rank() != 0) {
    for (nlohmann::json order; !(order = await(world, 0)).is_null(); world.flush())
      post(world, 0, agent->obey(order));
    return 0;
  }
  RanksFabric fabric{world, *agent};
  const Survey survey{fabric, request.settings,
                      [](const std::string& line) { fmt::print(stderr, "fabscope: {}\n", line); }};
  write_whole(request.out, json_document(json_report(survey, fabric.nics())));
  for (int rank = 1; rank < world.size(); ++rank) post(world, rank, nullptr);
  world.flush();
  return 0;
}

}  // namespace
}  // namespace fabscope::links

int main(int argc, char** argv) try {
  if (argc != 2 || argv[1][0] == '-') {
    std::fputs("fabscope: fabscope-links is started by `fabscope accept`. Run that instead.\n",
               stderr);
    return 2;
  }
  fabscope::World::reads_answers = true;
  fabscope::World world;
  return world.run([&] { return fabscope::links::run(world, argv[1]); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "fabscope: %s\n", error.what());
  return 1;
}
