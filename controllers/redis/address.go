package redis

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/internal/state"
)

func (s *Controller) openAddress(ctx context.Context, ref state.Ref) (*Target, error) {
	at := location{Login: s.RedisLogin}
	config, err := s.addressConfig(ref, at)
	if err != nil {
		return nil, err
	}
	target := &Target{Ref: ref, Name: ref.Name, location: at, nodes: pool.New(config)}
	if target.Cluster, err = target.nodes.Survey(ctx); err != nil {
		target.Close()
		return nil, err
	}
	for _, m := range target.Cluster.Members {
		target.location.Addresses = append(target.location.Addresses, m.Address)
	}
	return target, nil
}

// addressConfig takes the password from this process's own settings, since a journal holds none.
func (s *Controller) addressConfig(ref state.Ref, at location) (pool.Config, error) {
	address, err := url.Parse(ref.Name)
	if err != nil {
		return pool.Config{}, fmt.Errorf("%s is not an address", ref)
	}
	own := s.RedisLogin
	credentials := pool.Credentials{User: cmp.Or(own.User, at.Login.User), Password: cmp.Or(own.Password, os.Getenv("REDISCLI_AUTH"))}
	if address.Scheme == "rediss" {
		if own.CACert != "" || own.Cert != "" {
			at.Login = own
		}
		if credentials.TLS, err = clientTLS(at.Login, address.Hostname()); err != nil {
			return pool.Config{}, err
		}
	}
	if len(at.Addresses) == 0 {
		at.Addresses = []string{address.Host}
	}
	return pool.Fixed(credentials, at.Addresses...), nil
}

// clientTLS expects the name that was dialled from every node, since the others are known only by IP.
func clientTLS(login state.RedisLogin, host string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: cmp.Or(login.ServerName, host)}
	if login.CACert != "" {
		pem, err := os.ReadFile(login.CACert)
		if err != nil {
			return nil, fmt.Errorf("cannot read --cacert: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--cacert %s holds no PEM certificate", login.CACert)
		}
	}
	if login.Cert != "" || login.Key != "" {
		pair, err := tls.LoadX509KeyPair(login.Cert, login.Key)
		if err != nil {
			return nil, fmt.Errorf("cannot load --cert and --key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
