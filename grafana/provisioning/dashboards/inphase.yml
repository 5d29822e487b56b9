apiVersion: 1
providers:
  - name: inphase
    type: file
    options:
      path: /etc/grafana/dashboards
