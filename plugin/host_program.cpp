#include "plugin/host_program.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <link.h>
#include <unistd.h>

#include <set>

#include "plugin/abi/version.h"
#include "plugin/error.h"
#include "plugin/process.h"

namespace fabscope::plugin {
namespace {

constexpr int oldest_with_attribution = 22700;
constexpr int newest_tested = 23299;

std::atomic<int> met_version{0};

/// Of the library that holds the logger; 0 if it does not say.
int version_beside(abi::Logger logger) {
  Dl_info place{};
  if (!logger || !::dladdr(reinterpret_cast<void*>(logger), &place)) return 0;
  void* library = ::dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  void* get_version = ::dlsym(library ? library : RTLD_DEFAULT, "ncclGetVersion");
  int version = 0;
  if (get_version) reinterpret_cast<int (*)(int*)>(get_version)(&version);
  if (library) ::dlclose(library);
  return version;
}

void note_version(Recording& active, int version) {
  const std::string text = abi::version_text(version);
  active.recorder.attribute("backend", "nccl");
  active.recorder.attribute("library", "NCCL");
  if (version == 0) return;
  active.recorder.attribute("library_version", text);
  if (version >= oldest_with_attribution && version <= newest_tested) return;
  warn("init",
       fmt::format("NCCL {} {}", text,
                   version > newest_tested
                       ? "is newer than any that fabscope was tested with. Recording goes on."
                       : "cannot tie transfers to their collectives, so they are recorded "
                         "without. That takes 2.27 or later.")
           .c_str());
}

}  // namespace

void meet_nccl(abi::Logger logger) noexcept {
  set_logger(logger);
  if (met_version == 0) met_version = version_beside(logger);
  start_recording_if_asked(Starter::nccl);
  Recording* active = recording();
  if (!active || active->settings.is_emulated || active->has_met_nccl.exchange(true)) return;
  guarded("init", [&] { note_version(*active, met_version); });
}

int nccl_version() noexcept { return met_version; }

bool keep_broadcasts_apart() {
  static const bool are_apart = [] {
    if (met_version < 22900) return true;
    const char* chosen = std::getenv("NCCL_ALLGATHERV_ENABLE");
    if (chosen) return std::string_view{chosen} == "0";
    // Not `setenv`, which may free the list while another thread of the job is reading it.
    static auto* const variables = new std::vector<char*>;
    for (char** each = environ; each && *each; ++each) variables->push_back(*each);
    variables->insert(variables->end(), {::strdup("NCCL_ALLGATHERV_ENABLE=0"), nullptr});
    std::atomic_ref{environ}.store(variables->data());
    return true;
  }();
  return are_apart;
}

std::string unseen_libraries() {
  std::set<std::string_view> found;
  const auto look = [](dl_phdr_info* library, std::size_t /*size*/, void* names) {
    // NVSHMEM loads a transport only once it is in use; PyTorch always links its host library.
    constexpr std::array<std::array<std::string_view, 2>, 4> signs{
        {{"nvshmem_transport_", "NVSHMEM"},
         {"deep_ep", "DeepEP"},
         {"libnixl.so", "NIXL"},
         {"/mooncake/", "Mooncake"}}};
    for (const auto& [sign, name] : signs) {
      if (std::string_view{library->dlpi_name}.find(sign) != std::string_view::npos) {
        static_cast<std::set<std::string_view>*>(names)->insert(name);
      }
    }
    return 0;
  };
  ::dl_iterate_phdr(look, &found);
  return fmt::to_string(fmt::join(found, ", "));
}

}  // namespace fabscope::plugin
