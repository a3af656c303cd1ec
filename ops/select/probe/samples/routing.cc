// The router with its losses, and the ops that move rows to and from the experts.

#include <algorithm>

#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

// Some slots have no row, and some experts none.
std::vector<Routing> SampleRoutings(Samples& samples) {
  std::vector routings = {Routing::WithCounts(samples.random(), {5, 0, 7, 1}, 2)};
  if (samples.tiled()) routings.push_back(Routing::Uniform(samples.random(), 140, 8, 130, 9));
  return routings;
}

constexpr int64_t kMovedWidths[] = {72, 13};

void OfRoute(Samples& samples) {
  Random& random = samples.random();
  for (const int64_t experts : samples.Among<int64_t>({9}, {260})) {
    for (const bool biased : {false, true}) {
      const int groups = !biased ? 1 : experts == 9 ? 3 : 5;
      const RouteOptions options{.top_k = 3,
                                 .sigmoid = biased,
                                 .scale = 2.5,
                                 .groups = groups,
                                 .top_groups = (groups + 1) / 2,
                                 .best_two = biased};
      const Operand bias = biased ? random.Values({experts}, 0.1) : kAbsent;
      samples.Add({Cat("E", experts, biased ? "_bias" : ""),
                   {ClearLogits(random, 7, experts, bias, options), bias},
                   AttributesOf(options)});
    }
  }
}

void OfRouteGrad(Samples& samples) {
  for (const bool sigmoid : {false, true}) {
    samples.Add(
        {sigmoid ? "sigmoid" : "softmax",
         {samples.Rows(7, 3), samples.Rows(7, 35, 1.5),
          Routing::Uniform(samples.random(), 7, 3, 35).ids},
         AttributesOf({.top_k = 3, .sigmoid = sigmoid, .renormalise = sigmoid, .scale = 2.5})});
  }
}

Operand SampleMask() { return ByToken(Ints({6}, {1, 0, 1, 1, 0, 1})); }

void OfCountChoices(Samples& samples) {
  samples.Add({.name = "masked",
               .inputs = {ByToken(samples.random().Indices({6, 2}, 5)), SampleMask()},
               .attributes = {{"experts", 5}},
               .exact = true});
}

// The fourth operand is the sum so far, or the gradient of the losses.
void OfRouterLosses(Samples& samples) {
  for (const char* score : {"softmax", "sigmoid"}) {
    samples.Add({score,
                 {samples.Rows(6, 5, 2), Floats({5}, {9, 0, 4, 1, 6}), SampleMask(),
                  Floats({2}, {3, 0.25})},
                 RouterLossAttributes(2, score, 0.7)});
  }
}

void OfEpPrepare(Samples& samples) {
  for (const Routing& routing : SampleRoutings(samples)) {
    samples.Add({.name = routing.Name(),
                 .inputs = {routing.ids},
                 .attributes = {{"experts", routing.experts}},
                 .rows_in_use = {{1, routing.rows_in_use}}});
  }
}

using MovingCase = Case(Samples& samples, const Routing& routing, int64_t columns);

template <MovingCase make>
void OnRoutings(Samples& samples) {
  for (const Routing& routing : SampleRoutings(samples)) {
    for (const int64_t columns : kMovedWidths) {
      Case sample = make(samples, routing, columns);
      sample.name = Cat(routing.Name(), "_H", columns);
      samples.Add(std::move(sample));
    }
  }
}

Case Dispatched(Samples& s, const Routing& routing, int64_t columns) {
  return {
      .inputs = {s.Rows(routing.tokens, columns), routing.offsets, routing.sources, routing.places},
      .rows_in_use = {{0, routing.rows_in_use}},
      .exact = true};
}

Case DispatchedBack(Samples& s, const Routing& routing, int64_t columns) {
  return {
      .inputs = {routing.Rows(s.random(), columns), routing.Rows(s.random(), 1), routing.places}};
}

Case Combined(Samples& s, const Routing& routing, int64_t columns) {
  return {.inputs = {routing.Rows(s.random(), columns),
                     s.Rows(routing.tokens, routing.top_k, 0.2, 0.4), routing.places}};
}

// One row is kept for each token, which is fewer than are in use.
Case Kept(Samples& s, const Routing& routing, int64_t columns) {
  return {.inputs = {routing.Rows(s.random(), columns), routing.offsets},
          .attributes = {{"rows", 1}},
          .rows_in_use = {{0, std::min(routing.rows_in_use, routing.tokens)}},
          .exact = true};
}

Case NotKept(Samples& s, const Routing& routing, int64_t columns) {
  return {.inputs = {s.Rows(routing.tokens, columns), routing.offsets}};
}

Case Restored(Samples& s, const Routing& routing, int64_t columns) {
  return {.inputs = {s.Rows(routing.tokens, columns), routing.offsets,
                     routing.Rows(s.random(), columns)},
          .rows_in_use = {{0, routing.rows_in_use}},
          .exact = true};
}

}  // namespace

SampleList RoutingSamples() {
  return {{"count_choices", OfCountChoices},
          {"ep_combine", OnRoutings<Combined>},
          {"ep_combine_grad", OnRoutings<Dispatched>},
          {"ep_dispatch", OnRoutings<Dispatched>},
          {"ep_dispatch_grad", OnRoutings<DispatchedBack>},
          {"ep_prepare", OfEpPrepare},
          {"keep_rows", OnRoutings<Kept>},
          {"later_offsets", OnRoutings<NotKept>},
          {"restore_rows", OnRoutings<Restored>},
          {"route", OfRoute},
          {"route_grad", OfRouteGrad},
          {"router_losses", OfRouterLosses},
          {"router_losses_grad", OfRouterLosses}};
}

}  // namespace moe::probe
