#include "engine/experimental/doctor.h"

#include <map>

#include "cli/commands.h"
#include "cli/json.h"

namespace moe::cli {
namespace {

void PrintVersions(const Json& libraries) {
  for (const auto& [name, version] : libraries.items())
    Print("  ", Left(name, 16), Text(version), "\n");
}

// One line serves the types in which a variant fared alike.
void PrintVerdicts(const Json& variants) {
  const auto alike = [](const Json& a, const Json& b) {
    return a["op"] == b["op"] && a["variant"] == b["variant"] && a["reason"] == b["reason"];
  };
  Print("\n  ", Left("op", 24), Left("variant", 12), Left("types", 22), "verdict\n");
  for (size_t i = 0; i < variants.size();) {
    const Json& first = variants[i];
    std::string types = Text(first["type"]);
    for (++i; i < variants.size() && alike(first, variants[i]); ++i)
      types += " " + Text(variants[i]["type"]);
    Print("  ", Left(Text(first["op"]), 24), Left(Text(first["variant"]), 12), Left(types, 22),
          Text(first["verdict"]), first["verdict"] == "passed" ? "" : ": " + Text(first["reason"]),
          "\n");
  }
}

void PrintExamined(const Json& device) {
  Print("\n", Text(device["device"]), ": ", Text(device["name"]), "\n");
  Print("  ", Left("architecture", 16), Text(device["architecture"]), "\n");
  Print("  ", Left("free memory", 16), Bytes(device["free_bytes"]), "\n");
  PrintVersions(device["libraries"]);
  const std::string cache = device.contains("cache_error")
                                ? "not written: " + Text(device["cache_error"])
                                : Text(device["cache"]);
  Print("  ", Left("cache", 16), cache.empty() ? "off" : cache, "\n");
  PrintVerdicts(device["variants"]);

  std::map<std::string, int> counts;
  for (const Json& variant : device["variants"]) ++counts[variant["verdict"]];
  for (const char* between = "\n  "; const auto& [verdict, count] : counts) {
    Print(std::exchange(between, ", "), count, " ", verdict);
  }
  Print("\n");
}

}  // namespace

void Doctor(const DoctorOptions& options) {
  const moe_target target = internal::ToC(options.target);
  Json report = {{"version", Version()}};
  report.update(
      Json::parse(internal::ReceiveBuffer<std::string>(moe_experimental_doctor, &target).value()));
  if (options.json) {
    PrintJson(report);
  } else {
    Print("engine ", Version(), ", build ", Text(report["build"]), "\n");
    PrintVersions(report["libraries"]);
    for (const Json& device : report["devices"]) PrintExamined(device);
    for (const Json& device : report["missing_devices"])
      Print("\n", Text(device["device"]), ": ", Text(device["reason"]), "\n");
  }

  int64_t failed = 0;
  for (const Json& device : report["devices"]) {
    for (const Json& variant : device["variants"]) failed += variant["verdict"] == "failed" ? 1 : 0;
  }
  if (failed > 0)
    throw Failure(Count(failed, "probe"), " failed; other variants stand in for tuned ones");
}

void ServeProbes() { internal::Check(moe_experimental_serve_probes()).value(); }

}  // namespace moe::cli
