moe_library(base
  SOURCES base/attributes.cc base/dtype.cc base/logging.cc base/shape.cc base/status.cc
  DEPS absl::status absl::statusor absl::strings absl::str_format moe_glog)
