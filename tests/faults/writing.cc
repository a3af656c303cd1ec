#include "tests/faults/writing.h"

#include <array>

#include "tests/faults/tiny_model.h"

namespace moe::test {
namespace {

std::shared_ptr<TempDir> FolderWithEarlierFile() {
  auto folder = std::make_shared<TempDir>();
  TinyModel(1).Save(*folder / "model.moe").value();
  return folder;
}

// Mapped from a folder, which may go once it is open.
std::shared_ptr<Checkpoint> TinyModelFromDisk() {
  const TempDir source;
  TinyModel().Export(source.path()).value();
  return std::make_shared<Checkpoint>(Checkpoint::Open(source.path()).value());
}

Writing ExportInto(const std::shared_ptr<TempDir>& folder, std::string_view name) {
  return {folder, [model = TinyModelFromDisk(), path = *folder / name] {
            return moe_checkpoint_export(model->get(), path.c_str(), MOE_EXPORT_BF16, nullptr,
                                         nullptr);
          }};
}

}  // namespace

Writing ImportOverAFile() {
  const auto folder = FolderWithEarlierFile();
  return {folder, [model = TinyModelFromDisk(), path = *folder / "model.moe"] {
            return moe_checkpoint_save(model->get(), path.c_str(), nullptr, nullptr);
          }};
}

Writing ExportOverAModel() {
  const auto folder = std::make_shared<TempDir>();
  PutEarlierModel(*folder / "model");
  return ExportInto(folder, "model/");
}

Writing ExportToANewFolder() { return ExportInto(std::make_shared<TempDir>(), "new/model"); }

Writing SaveATrainerOverAFile() {
  const auto trainer = std::make_shared<Trainer>(
      Trainer::Create(TinyModel(), {.max_tokens = 4}, {.device = "cpu", .threads = 1}).value());
  const std::array<int32_t, 4> ids = {3, 1, 4, 1};
  trainer->Forward({{"input_ids", {ids.data(), kInt32, {1, 4}}}}).value();
  trainer->Backward().value();
  trainer->Update().value();
  const auto folder = FolderWithEarlierFile();
  return {folder, [trainer, path = *folder / "model.moe"] {
            return moe_trainer_save(trainer->get(), path.c_str(), "a note of some length", 0);
          }};
}

}  // namespace moe::test
