// fabscope-bench-mpi COLLECTIVE BYTES ITERATIONS: prints the seconds that Open MPI takes, from the
// first rank's start to the last rank's end. Its buffers are made as the host backend's are.
#include <mpi.h>

#include <cstdio>
#include <string>

#include "emulator/host/memory.h"
#include "plugin/clock.h"

int main(int argc, char** argv) try {
  using fabscope::monotonic_ns;
  if (argc != 4) return 2;
  const bool reduces = std::string{argv[1]} == "allreduce";
  const fabscope::Bytes size{std::stoull(argv[2])};
  const int count = static_cast<int>(size.count / sizeof(float));
  fabscope::host::Memory memory;
  memory.allocate(0, size);
  memory.allocate(1, size);
  const void* in = memory.whole(0).data();
  void* out = memory.whole(1).data();

  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const auto iterate = [&](int times) {
    for (int i = 0; i < times; ++i) {
      if (reduces) {
        MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      } else {
        MPI_Alltoall(in, count / ranks, MPI_FLOAT, out, count / ranks, MPI_FLOAT, MPI_COMM_WORLD);
      }
    }
  };
  iterate(5);
  MPI_Barrier(MPI_COMM_WORLD);
  std::int64_t start_ns = monotonic_ns();
  iterate(std::stoi(argv[3]));
  std::int64_t end_ns = monotonic_ns();
  MPI_Allreduce(MPI_IN_PLACE, &start_ns, 1, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD);
  MPI_Allreduce(MPI_IN_PLACE, &end_ns, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
  if (rank == 0) std::printf("%.9f\n", fabscope::from_ns(end_ns - start_ns).count());
  MPI_Finalize();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
