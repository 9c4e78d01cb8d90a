apiVersion: 1
providers:
  - {name: crewline, folder: Crewline, type: file, options: {path: /etc/dashboards}}
