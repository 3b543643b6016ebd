// fabscope-bench-mpi COLLECTIVE WARMUPS (BYTES ITERATIONS)...: prints the seconds that Open MPI
// takes for an iteration of each size, from the first rank's start to the last rank's end. Its
// buffers are made as the host backend's are.
#include <mpi.h>

#include <cstdio>
#include <string>

#include "emulator/host/memory.h"
#include "plugin/os/clock.h"

namespace {

double seconds_per_iteration(bool reduces, int bytes, int warmups, int iterations) {
  const auto space = fabscope::host::make_host_space();
  fabscope::host::Memory memory{*space};
  for (const int id : {0, 1}) memory.allocate(id, {static_cast<std::uint64_t>(bytes)});
  const void* in = memory.whole(0).data();
  void* out = memory.whole(1).data();
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const auto iterate = [&](int times) {
    for (int i = 0; i < times; ++i) {
      if (reduces) {
        MPI_Allreduce(in, out, bytes / int{sizeof(float)}, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      } else {
        MPI_Alltoall(in, bytes / ranks, MPI_BYTE, out, bytes / ranks, MPI_BYTE, MPI_COMM_WORLD);
      }
    }
  };
  iterate(warmups);
  MPI_Barrier(MPI_COMM_WORLD);
  std::int64_t start_ns = fabscope::monotonic_ns();
  iterate(iterations);
  std::int64_t end_ns = fabscope::monotonic_ns();
  MPI_Allreduce(MPI_IN_PLACE, &start_ns, 1, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD);
  MPI_Allreduce(MPI_IN_PLACE, &end_ns, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
  return fabscope::from_ns(end_ns - start_ns).count() / iterations;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 5 || argc % 2 == 0) return 2;
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int i = 3; i < argc; i += 2) {
    const double seconds =
        seconds_per_iteration(std::string{argv[1]} == "allreduce", std::stoi(argv[i]),
                              std::stoi(argv[2]), std::stoi(argv[i + 1]));
    if (rank == 0) std::printf("%.12f\n", seconds);
  }
  MPI_Finalize();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
