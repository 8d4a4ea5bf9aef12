#include "front/telemetry/tenant_metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <atomic>
#include <cstdint>
#include <vector>

namespace relight::engine {

std::string tenant_metrics(const Budget& budget, const std::string& model_name) {
  using prometheus::MetricType;
  std::vector<prometheus::MetricFamily> families;
  const auto add_sample = [&](int64_t value) -> prometheus::ClientMetric& {
    prometheus::ClientMetric& sample = families.back().metric.emplace_back();
    sample.label.push_back({"model_name", model_name});
    sample.counter.value = sample.gauge.value = static_cast<double>(value);
    return sample;
  };
  const auto single = [&](const char* name, const char* help, MetricType type, int64_t value) {
    families.push_back({.name = name, .help = help, .type = type});
    add_sample(value);
  };
  const auto by_tenant = [&](const char* name, const char* help,
                             std::atomic<int64_t> Tenant::Totals::* total) {
    families.push_back({.name = name, .help = help, .type = MetricType::Counter});
    for (const Tenant& tenant : budget.tenants()) {
      if (tenant.id() == Tenant::kLocal) continue;
      add_sample(tenant.totals.*total).label.push_back({"tenant", tenant.name()});
    }
  };

  const Budget::Usage usage = budget.usage();
  single("relight:request_memory_bytes", "What open requests are charged.", MetricType::Gauge,
         usage.bytes);
  single("relight:request_memory_limit_bytes", "The most that they may be.", MetricType::Gauge,
         usage.limit);
  single("relight:request_memory_refusals_total", "Requests refused for the memory that they need.",
         MetricType::Counter, usage.refusals);
  by_tenant("relight:tenant_requests_total", "Requests accepted.", &Tenant::Totals::requests);
  by_tenant("relight:tenant_prompt_tokens_total", "Their prompt tokens.",
            &Tenant::Totals::prompt_tokens);
  by_tenant("relight:tenant_generation_tokens_total", "Tokens generated for them.",
            &Tenant::Totals::generated_tokens);
  by_tenant("relight:tenant_rate_limited_total", "Requests refused by tokens_per_minute.",
            &Tenant::Totals::rate_limited);
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace relight::engine
