# shellcheck shell=bash
# One self-signed certificate serves the API and signs service account tokens. One token is the administrator.

write_credentials() {
  openssl req -x509 -newkey rsa:2048 -noenc -days 365 -subj /CN=ballast-lab \
    -addext "subjectAltName = IP:127.0.0.1, IP:10.244.0.1, IP:10.96.0.1, DNS:kubernetes.default.svc" \
    -keyout "$LAB/server.key" -out "$LAB/server.crt" 2>"$LAB/log/openssl.log"
  openssl rand -hex 24 >"$LAB/token"
  echo "$(<"$LAB/token"),admin,admin,system:masters" >"$LAB/users.csv"
  cat >"$KUBECONFIG" <<YAML
apiVersion: v1
kind: Config
clusters:
  - name: lab
    cluster:
      server: https://127.0.0.1:$LAB_PORT
      certificate-authority: $LAB/server.crt
users:
  - name: admin
    user:
      token: "$(<"$LAB/token")"
contexts:
  - name: lab
    context: {cluster: lab, user: admin, namespace: default}
current-context: lab
YAML
}
