package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// ServerName is the one name in the test certificates.
const ServerName = "redis.test"

// Certificates is one self-signed certificate that serves as CA, server and client.
type Certificates struct {
	// Dir holds Files: ca.crt, tls.crt and tls.key.
	Dir    string
	Files  map[string][]byte
	Client *tls.Config
}

// NewCertificates makes a fresh set.
func NewCertificates(t testing.TB) *Certificates {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: ServerName}, DNSNames: []string{ServerName},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	must(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(err)
	cert, keyPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	c := &Certificates{Dir: t.TempDir(), Files: map[string][]byte{"ca.crt": cert, "tls.crt": cert, "tls.key": keyPEM}}
	for name, content := range c.Files {
		must(os.WriteFile(filepath.Join(c.Dir, name), content, 0o600))
	}
	pair, err := tls.X509KeyPair(cert, keyPEM)
	must(err)
	c.Client = &tls.Config{ServerName: ServerName, RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
	c.Client.RootCAs.AppendCertsFromPEM(cert)
	return c
}

// TLSArgs makes a server speak only TLS, on port 6379, with the files in dir.
func TLSArgs(dir string) []string {
	return []string{
		"--port", "0", "--tls-port", "6379", "--tls-cluster", "yes", "--tls-replication", "yes",
		"--tls-ca-cert-file", dir + "/ca.crt", "--tls-cert-file", dir + "/tls.crt", "--tls-key-file", dir + "/tls.key",
	}
}
