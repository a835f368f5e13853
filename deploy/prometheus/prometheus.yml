# The alerts and the dashboard take each job whose name begins with `slotwise` for one control plane.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: slotwise
    scrape_interval: 15s
    scheme: https
    # The certificate alone, without its key: openssl x509 -in authority.pem -out slotwise-ca.pem
    tls_config: { ca_file: slotwise-ca.pem }
    static_configs:
      - targets: ["ctl1:7400", "ctl2:7400", "ctl3:7400"]
