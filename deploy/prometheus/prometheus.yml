# The alerts and the dashboard take each job whose name begins with `slotwise` for one control plane.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: slotwise
    scrape_interval: 15s
    scheme: https
    # From `slotwise authority show >slotwise-ca.pem`. Write it again when the authority is replaced.
    tls_config: { ca_file: slotwise-ca.pem }
    static_configs:
      - targets: ["ctl1:7400", "ctl2:7400", "ctl3:7400"]
