version: 1
base: dark
badge: "#ff5f5f"
selection: 52
