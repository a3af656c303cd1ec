// A kernel of one's own with a collective inside. Each rank has a slice of the inner axis of a
// matrix product. A block computes a tile of its rank's partial product in shared memory, and
// all-reduces it from there into the result.
//
//   tile_all_reduce [RANKS]    The ranks are threads, which take the machine's GPUs in turn.
#include <engine/experimental/symmetric_heap.h>

#include <cstdio>
#include <cstdlib>
#include <engine/experimental/tiles.cuh>
#include <future>
#include <mutex>
#include <stdexcept>
#include <vector>

namespace {

namespace tiles = moe::tiles;

constexpr int kRows = 300;
constexpr int kColumns = 500;
constexpr int kDepthOfRank = 24;
constexpr int kTileRows = 16;
constexpr int kTileColumns = 64;

// Small whole numbers, so that every sum is exact.
__host__ __device__ float Left(int row, int k) { return (row * 7 + k * 3) % 11 - 5; }
__host__ __device__ float Right(int k, int column) { return (k * 5 + column) % 13 - 6; }

__host__ __device__ float Dot(int row, int column, int first, int count) {
  float sum = 0;
  for (int k = first; k < first + count; ++k) sum += Left(row, k) * Right(k, column);
  return sum;
}

constexpr int kThreads = kTileRows * kTileColumns;

__global__ void __launch_bounds__(kThreads)
    Product(tiles::DeviceContext context, tiles::TensorView<float> out) {
  __shared__ __align__(16) float partial[kTileRows][kTileColumns];
  constexpr tiles::TileShape kShape = {kTileRows, kTileColumns};
  for (int64_t index = blockIdx.x; index < out.CountTiles(kShape); index += gridDim.x) {
    tiles::Tile<float> tile = out.TileAt(index, kShape);
    partial[threadIdx.y][threadIdx.x] = Dot(tile.row + threadIdx.y, tile.column + threadIdx.x,
                                            context.rank * kDepthOfRank, kDepthOfRank);
    tile.values.data = &partial[0][0];
    tile.values.stride = kTileColumns;
    if (!tiles::AllReduce(context, tile, out)) return;
  }
}

void Must(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// Threads that share a GPU and launch at the same moment can be given one hardware queue.
void Launch(const tiles::DeviceContext& context, tiles::TensorView<float> out,
            cudaStream_t stream) {
  static std::mutex turn;
  const std::lock_guard lock(turn);
  Product<<<context.blocks, dim3(kTileColumns, kTileRows), 0, stream>>>(context, out);
  Must(cudaGetLastError());
}

// Returns how many of this rank's results are wrong.
int RunRank(const moe::Group& group, int gpu) {
  auto heap = moe::experimental::SymmetricHeap::Create(group, {.gpu = gpu}).value();

  // Allocating, and a kernel's first launch, can block behind a peer's kernel that waits for this
  // rank. So both come before the last collective call.
  std::vector<float> result(kRows * kColumns);
  const size_t bytes = result.size() * sizeof(float);
  float* out = nullptr;
  cudaStream_t stream = nullptr;
  Must(cudaSetDevice(gpu));
  Must(cudaMalloc(&out, bytes));
  Must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  Launch({.blocks = 1}, {}, stream);  // It has no tiles.
  Must(cudaStreamSynchronize(stream));
  const tiles::DeviceContext context = heap.NewContext().value();

  Launch(context, {out, kRows, kColumns}, stream);
  Must(cudaStreamSynchronize(stream));
  heap.Check().value();
  group.AllGather<char>("waiting for all kernels", {}).value();

  Must(cudaMemcpy(result.data(), out, bytes, cudaMemcpyDeviceToHost));
  Must(cudaStreamDestroy(stream));
  Must(cudaFree(out));
  int wrong = 0;
  for (int at = 0; at < kRows * kColumns; ++at) {
    wrong += result[at] != Dot(at / kColumns, at % kColumns, 0, group.size() * kDepthOfRank);
  }
  return wrong;
}

}  // namespace

int main(int argc, char** argv) try {
  // Ranks that share a GPU need a hardware queue each.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess) throw std::runtime_error("there is no GPU");

  const auto groups = moe::Group::CreateThreads(argc > 1 ? std::atoi(argv[1]) : 4).value();
  std::vector<std::future<int>> ranks;
  for (const moe::Group& group : groups) {
    ranks.push_back(std::async(std::launch::async, RunRank, std::cref(group), group.rank() % gpus));
  }
  int wrong = 0;
  for (auto& rank : ranks) wrong += rank.get();
  std::printf("%zu ranks, %d x %d results each: %d wrong\n", groups.size(), kRows, kColumns, wrong);
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tile_all_reduce: %s\n", error.what());
  return 1;
}
