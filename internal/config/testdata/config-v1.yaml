version: 1
chaos-image: registry.example.com/ballast:1
keys:
  apply: [F, ctrl+a]
  drill: []
role-labels:
  - {label: acme.example/role, primary: [writer], groupBy: acme.example/cluster}
contexts:
  prod-eu: {readonly: true, theme: production}
