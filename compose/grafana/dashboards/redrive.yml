apiVersion: 1
providers:
  - name: redrive
    type: file
    options:
      path: /var/lib/grafana/dashboards
