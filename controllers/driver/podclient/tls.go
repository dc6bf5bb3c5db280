package podclient

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

// LoginAnnotation, on a pod of Patroni or etcd, names a Secret to log in with instead of what the
// container uses. Its keys are username, password, ca.crt, tls.crt and tls.key, all optional.
const LoginAnnotation = "ballast.ops/login"

// PeerTLS trusts what a database's members trust of each other: any certificate from their CA.
// Certificates are rarely issued for pod addresses, so the name is not checked. annotation is the
// one with which a user can supply the CA.
func PeerTLS(ca, annotation, cert, key string) (*tls.Config, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(ca)) {
		return nil, fmt.Errorf("it uses TLS, but its CA is not in a mounted Secret or ConfigMap; name a Secret with ca.crt in the pod annotation %s", annotation)
	}
	config := UnverifiedTLS()
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if len(state.PeerCertificates) == 0 {
			return errors.New("the server sent no certificate")
		}
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, intermediate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(intermediate)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
	if cert != "" && key != "" {
		pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
		if err != nil {
			return nil, fmt.Errorf("its TLS certificate and key do not load: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// UnverifiedTLS is for a status page whose CA may not be read, as the kubelet's probes read it.
// Never send a password through it.
func UnverifiedTLS() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: true}
}
