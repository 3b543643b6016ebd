#include "tests/nccl_job/communicator.h"

#include <mpi.h>

#include <algorithm>
#include <numeric>

namespace nccl_job {
namespace {

void choose_gpu() {
  MPI_Comm host = MPI_COMM_NULL;
  int local_rank = 0, gpus = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &local_rank);
  MPI_Comm_free(&host);
  require(cudaGetDeviceCount(&gpus), "count the GPUs");
  require(cudaSetDevice(local_rank % gpus), "choose a GPU");
}

ncclConfig_t config_for(const std::string& name, bool named) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  if (named) config.commName = name.c_str();
  return config;
}

cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return stream;
}

int colour_of(int rank, Split split) {
  if (split.kind == Split::blocks) return rank / split.step;
  return split.kind == Split::stride ? rank % split.step : 0;
}

}  // namespace

Communicator::Communicator(bool named) : name_{"world"} {
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  members_.resize(size);
  std::iota(members_.begin(), members_.end(), 0);
  choose_gpu();

  ncclUniqueId id{};
  if (rank_ == 0) require(nccl().get_unique_id(&id), "make an id");
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclConfig_t config = config_for(name_, named);
  require(nccl().init_rank(&handle_, size, id, rank_, &config), "make the world");
  stream_ = new_stream();
}

Communicator::Communicator(const Communicator& world, Split split, bool named) {
  const int colour = colour_of(world.rank(), split);
  name_ = "split" + std::to_string(colour);
  for (int other = 0; other < world.ranks(); ++other) {
    if (colour_of(other, split) == colour) members_.push_back(other);
  }
  if (split.kind == Split::reversed) std::ranges::reverse(members_);
  rank_ = static_cast<int>(std::ranges::find(members_, world.rank()) - members_.begin());
  ncclConfig_t config = config_for(name_, named);
  require(nccl().split(world.handle(), colour, rank_, &handle_, &config), "split the world");
  stream_ = new_stream();
}

Communicator::~Communicator() {
  require(nccl().destroy(handle_), "destroy a communicator");
  require(cudaStreamDestroy(stream_), "destroy a stream");
}

}  // namespace nccl_job
