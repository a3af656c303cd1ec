#include "ranks/environment.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "engine/cpp/result.h"

namespace moe::launch {
namespace {

using testing::FieldsAre;
using testing::HasSubstr;
using testing::Optional;
using testing::ThrowsMessage;
using Variables = std::map<std::string, std::string>;

Environment Of(Variables variables) {
  return [variables = std::move(variables)](const char* name) {
    const auto found = variables.find(name);
    return found != variables.end() ? found->second.c_str() : nullptr;
  };
}

Variables Srun() {
  return {{"SLURM_PROCID", "9"},
          {"SLURM_STEP_NUM_TASKS", "11"},
          {"SLURM_NTASKS", "64"},
          {"SLURM_LOCALID", "1"},
          {"SLURM_NODEID", "2"},
          {"SLURM_JOB_ID", "5000"},
          {"SLURM_STEP_ID", "0"},
          {"SLURM_STEP_NODELIST", "gpu[03-04,09],login1"},
          {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3"}};
}

Variables With(Variables changes, Variables rest) {
  changes.merge(rest);
  return changes;
}

Rendezvous RendezvousOf(const Variables& variables) {
  return FindRendezvous(Of(variables), *FindPlace(Of(variables)));
}

TEST(Launchers, EachIsReadFromItsOwnVariables) {
  EXPECT_THAT(FindPlace(Of(Srun())), Optional(FieldsAre(Launcher::kSrun, 9, 11, 1, 3)));
  const Variables torchrun = {
      {"RANK", "5"}, {"WORLD_SIZE", "8"}, {"LOCAL_RANK", "1"}, {"LOCAL_WORLD_SIZE", "4"}};
  EXPECT_THAT(FindPlace(Of(With(torchrun, Srun()))),
              Optional(FieldsAre(Launcher::kTorchrun, 5, 8, 1, 4)));
  const Variables open_mpi = {{"OMPI_COMM_WORLD_RANK", "2"},
                              {"OMPI_COMM_WORLD_SIZE", "3"},
                              {"OMPI_COMM_WORLD_LOCAL_RANK", "0"},
                              {"OMPI_COMM_WORLD_LOCAL_SIZE", "1"}};
  EXPECT_THAT(FindPlace(Of(With(open_mpi, Srun()))),
              Optional(FieldsAre(Launcher::kMpirun, 2, 3, 0, 1)));
  EXPECT_THAT(FindPlace(Of({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}})),
              Optional(FieldsAre(Launcher::kMpirun, 1, 2, 1, 2)));
}

TEST(Launchers, AShellIsNoLaunch) {
  EXPECT_FALSE(FindPlace(Of({})));
  EXPECT_FALSE(FindPlace(Of({{"RANK", "captain"}})));
  const Variables batch = {{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"SLURM_LOCALID", "0"}};
  EXPECT_FALSE(FindPlace(Of(batch)));
  EXPECT_FALSE(FindPlace(Of(With({{"SLURM_STEP_ID", "4294967290"}}, batch))));
  EXPECT_THAT(FindPlace(Of(With({{"SLURM_STEP_ID", "1"}}, batch))),
              Optional(FieldsAre(Launcher::kSrun, 0, 8, 0, 8)));
}

TEST(Launchers, AMalformedValueIsNamed) {
  const Variables sound = {{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"MASTER_PORT", "29500"}};
  for (const Variables::value_type& wrong : Variables{{"RANK", "2"},
                                                      {"WORLD_SIZE", "2x"},
                                                      {"LOCAL_RANK", "-1"},
                                                      {"LOCAL_WORLD_SIZE", "3"},
                                                      {"MASTER_PORT", "99999999999"},
                                                      {"ENGINE_PORT", "0"}}) {
    EXPECT_THAT([&] { RendezvousOf(With({wrong}, sound)); },
                ThrowsMessage<Error>(HasSubstr(wrong.first + " is \"" + wrong.second + "\"")));
  }
  EXPECT_THAT([] { RendezvousOf(With({{"SLURM_STEP_TASKS_PER_NODE", "4"}}, Srun())); },
              ThrowsMessage<Error>(HasSubstr("SLURM_STEP_TASKS_PER_NODE")));
}

TEST(Launchers, TheRendezvousIsTheJobsOwn) {
  const Variables torchrun = {
      {"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "head"}, {"MASTER_PORT", "29500"}};
  EXPECT_EQ(RendezvousOf(torchrun).host, "head");
  EXPECT_EQ(RendezvousOf(torchrun).port, 29501);
  EXPECT_EQ(RendezvousOf(With({{"ENGINE_PORT", "4000"}}, torchrun)).port, 4000);
  EXPECT_NE(RendezvousOf(With({{"TORCHELASTIC_RESTART_COUNT", "1"}}, torchrun)).job,
            RendezvousOf(torchrun).job);

  const Rendezvous next_step = RendezvousOf(With({{"SLURM_STEP_ID", "1"}}, Srun()));
  EXPECT_EQ(next_step.host, "gpu03");
  EXPECT_NE(next_step.port, RendezvousOf(Srun()).port);
  EXPECT_NE(next_step.job, RendezvousOf(Srun()).job);
}

}  // namespace
}  // namespace moe::launch
