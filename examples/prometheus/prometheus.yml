# For a `peerfold serve` on this machine. With a token, give both entries an `authorization` with its file.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: peerfold
    static_configs:
      - targets: ["127.0.0.1:7070"]

  # Every worker that has a port named `metrics`, labelled with its job_id, task, slot and node.
  - job_name: workers
    http_sd_configs:
      - url: http://127.0.0.1:7070/discovery?port=metrics
        refresh_interval: 10s
