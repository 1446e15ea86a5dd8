apiVersion: 1
providers:
  - name: Baton
    folder: Baton
    type: file
    options:
      path: /etc/grafana/dashboards
