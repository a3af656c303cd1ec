#include "ops/cuda/cuda_device.h"

#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <filesystem>

#include "ops/cuda/cuda_stream.h"
#include "ops/cuda/variants.h"

namespace moe::cuda {
namespace {

constexpr int kOldestCapability = 80;

// CUDA numbers 13.1 as 13010.
int64_t VersionFrom(cudaError_t (*ask)(int*)) {
  int version = 0;
  ask(&version);
  return Version(version / 1000, version % 1000 / 10);
}

// The driver's own release, as in 580.65.06, ends the name of its library's file.
int64_t DriverRelease() {
  Dl_info library{};
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return 0;
  const bool found = dladdr(dlsym(driver, "cuInit"), &library) != 0;
  std::error_code error;
  const std::string name =
      found ? std::filesystem::canonical(library.dli_fname, error).filename() : "";
  dlclose(driver);
  std::array<int, 3> parts{};
  // NOLINTNEXTLINE(cert-err34-c): what is not read stays 0.
  std::sscanf(name.c_str(), "libcuda.so.%d.%d.%d", &parts[0], &parts[1], &parts[2]);
  return Version(parts[0], parts[1], parts[2]);
}

std::vector<Library> DriverVersions() {
  return {{"driver", DriverRelease()},
          {"driver's CUDA", VersionFrom(cudaDriverGetVersion)},
          {"CUDA runtime", VersionFrom(cudaRuntimeGetVersion)}};
}

class CudaDevice : public Device {
 public:
  CudaDevice(const Chip& chip, const std::string& name)
      : chip_(chip),
        info_{.kind = "cuda",
              .name = name,
              .ordinal = chip.ordinal,
              .writes_staging = true,
              .can_capture = true,
              .speeds = kGpuSpeeds,
              .platform = {name, Cat("sm_", chip.capability), chip.capability, DriverVersions()}} {
    const MultiplierChooser cublaslt = OpenCublasLt(chip, info_.platform);
    kernels_ = MakeKernelTable(chip, info_.platform, cublaslt);
  }

  const DeviceInfo& info() const override { return info_; }
  const KernelTable& kernels() const override { return kernels_; }

  StatusOr<int64_t> FreeBytes() override {
    const DeviceScope scope(chip_.ordinal);
    size_t free = 0;
    size_t total = 0;
    MOE_RETURN_IF_ERROR(Check(cudaMemGetInfo(&free, &total), "asking for free memory"));
    return static_cast<int64_t>(free);
  }

  StatusOr<Buffer> Allocate(int64_t bytes, Memory memory) override {
    const DeviceScope scope(chip_.ordinal);
    const bool staging = memory == Memory::kStaging;
    void* data = nullptr;
    MOE_RETURN_IF_ERROR(Check(staging ? cudaMallocHost(&data, bytes) : cudaMalloc(&data, bytes),
                              "allocating " + ByteCount(bytes)));
    return Buffer(static_cast<std::byte*>(data),
                  [staging, ordinal = chip_.ordinal](std::byte* held) {
                    const DeviceScope scope(ordinal);
                    staging ? cudaFreeHost(held) : cudaFree(held);
                  });
  }

  StatusOr<std::unique_ptr<Stream>> CreateStream(Priority priority) override {
    const DeviceScope scope(chip_.ordinal);
    int lowest = 0;
    int highest = 0;
    MOE_RETURN_IF_ERROR(
        Check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "asking for priorities"));
    cudaStream_t stream = nullptr;
    MOE_RETURN_IF_ERROR(
        Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                           priority == Priority::kHigh ? highest : lowest),
              "creating a stream"));
    return std::make_unique<CudaStream>(Queue{stream, chip_}, /*owned=*/true);
  }

  StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    const DeviceScope scope(chip_.ordinal);
    return CudaEvent::Create(cudaEventDisableTiming);
  }

  StatusOr<std::unique_ptr<Timestamp>> CreateTimestamp() override {
    const DeviceScope scope(chip_.ordinal);
    MOE_ASSIGN_OR_RETURN(auto event, CudaEvent::Create(cudaEventDefault));
    return std::make_unique<CudaTimestamp>(std::move(event));
  }

  Status WithNativeStream(void* native, const std::function<Status(Stream&)>& queue) override {
    CudaStream stream({static_cast<cudaStream_t>(native), chip_}, /*owned=*/false);
    return queue(stream);
  }

  bool IsCapturing(void* native) override {
    if (CudaStream::ThreadCaptures()) return true;
    if (native == nullptr) return false;  // The default stream cannot be captured.
    cudaStreamCaptureStatus state = cudaStreamCaptureStatusNone;
    return !Check(cudaStreamIsCapturing(static_cast<cudaStream_t>(native), &state), "asking")
                .ok() ||
           state != cudaStreamCaptureStatusNone;
  }

  Status Apart(const std::function<Status(Stream&)>& work) override {
    const DeviceScope scope(chip_.ordinal);
    const BesideCaptures beside;
    MOE_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, CreateStream(Priority::kNormal));
    return work(*stream);
  }

  // cudaFree would wait for the whole device.
  StatusOr<Buffer> AllocateFor(Stream& stream, int64_t bytes) override {
    const DeviceScope scope(chip_.ordinal);
    cudaStream_t native = CudaStream::QueueOf(stream).stream;
    void* data = nullptr;
    const cudaError_t error = cudaMallocAsync(&data, bytes, native);
    const Status taken = Check(error, "allocating " + ByteCount(bytes));
    if (error == cudaErrorNotSupported) return Allocate(bytes, Memory::kDevice);
    MOE_RETURN_IF_ERROR(taken);
    return Buffer(static_cast<std::byte*>(data),
                  [native, ordinal = chip_.ordinal](std::byte* held) {
                    const DeviceScope scope(ordinal);
                    cudaFreeAsync(held, native);
                  });
  }

  StatusOr<double> Time(Stream& stream, const std::function<Status()>& queue) override {
    MOE_ASSIGN_OR_RETURN(const auto start, CreateTimestamp());
    MOE_ASSIGN_OR_RETURN(const auto end, CreateTimestamp());
    MOE_RETURN_IF_ERROR(stream.Stamp(*start));
    MOE_RETURN_IF_ERROR(queue());
    MOE_RETURN_IF_ERROR(stream.Stamp(*end));
    MOE_RETURN_IF_ERROR(stream.Synchronize());
    return end->SecondsSince(*start);
  }

 private:
  Chip chip_;
  DeviceInfo info_;
  KernelTable kernels_;
};

}  // namespace

int CountDevices() {
  int count = 0;
  return Check(cudaGetDeviceCount(&count), "looking for a GPU").ok() ? count : 0;
}

StatusOr<std::unique_ptr<Device>> OpenDevice(int ordinal) {
  int count = 0;
  if (const Status status = Check(cudaGetDeviceCount(&count), "looking for a GPU"); !status.ok()) {
    return NotFound("no GPU with a CUDA 13 driver was found (", status.message(), ")");
  }
  if (ordinal >= count) return NotFound("there is no GPU ", ordinal, ": the machine has ", count);

  const BesideCaptures beside;
  cudaDeviceProp properties{};
  MOE_RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&properties, ordinal), "describing the GPU"));
  const Chip chip{ordinal, 10 * properties.major + properties.minor,
                  properties.multiProcessorCount};
  if (chip.capability < kOldestCapability) {
    return Unsupported(properties.name, " is sm_", chip.capability, ", and the kernels need sm_",
                       kOldestCapability, " or later");
  }
  MOE_RETURN_IF_ERROR(Check(cudaInitDevice(ordinal, 0, 0), "starting the GPU"));
  return std::make_unique<CudaDevice>(chip, properties.name);
}

}  // namespace moe::cuda
