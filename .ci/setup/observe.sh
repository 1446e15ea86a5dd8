# A real Prometheus for the dashboards and rules, and a browser for the status page.
apt_install prometheus chromium
