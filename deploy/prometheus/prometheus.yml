# The alerts expect the job's name to be "relight".
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: relight
    scrape_interval: 10s
    static_configs:
      - targets: ["127.0.0.1:8000"]
