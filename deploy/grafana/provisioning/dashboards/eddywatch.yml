apiVersion: 1
providers:
  - name: eddywatch
    type: file
    options:
      path: /etc/grafana/dashboards
