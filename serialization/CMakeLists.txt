moe_library(json SOURCES json.cc DEPS moe_base nlohmann_json::nlohmann_json)
