# What the three variants share. It has no rights: apply one of them, not this.
resources:
  - deployment.yaml
