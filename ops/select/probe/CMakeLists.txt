# A topic SomeName is the function SomeNameSamples in samples/some_name.cc (see samples/topic.h).
set(topics
  Attention
  Dense
  Einsum
  Expert
  Fp8
  Latent
  Loss
  Matmul
  Packed
  Rank
  Routing
  Row
  Team
  Tensor
  Update
)

list(TRANSFORM topics REPLACE "([a-z0-9])([A-Z])" "\\1_\\2" OUTPUT_VARIABLE topic_sources)
list(TRANSFORM topic_sources TOLOWER)
list(TRANSFORM topic_sources REPLACE "(.+)" "samples/\\1.cc")
list(TRANSFORM topics APPEND Samples)
list(JOIN topics "," topics)
set_source_files_properties(samples.cc PROPERTIES COMPILE_DEFINITIONS "MOE_SAMPLE_TOPICS=${topics}")
# They only lay out operands, in much code that runs once.
set_source_files_properties(fp8_builders.cc packed_builders.cc ${topic_sources}
  PROPERTIES COMPILE_OPTIONS -O1)

moe_library(probe
  SOURCES
    builders.cc
    fp8_builders.cc
    judge.cc
    latent_builders.cc
    matmul_case.cc
    operand.cc
    options.cc
    packed_builders.cc
    paged_batch.cc
    probe.cc
    routing.cc
    samples.cc
    trial.cc
    ${topic_sources}
  DEPS moe_select)
