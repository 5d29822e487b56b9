global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [/etc/prometheus/rules.yml]
scrape_configs:
  - job_name: inphase
    static_configs:
      - targets: ["inphase-1:9464", "inphase-2:9464"]
