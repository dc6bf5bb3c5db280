package redis

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ballast-ops/ballast/controllers/action"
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
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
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

const targetHelp = `TARGET is sts/NAME, pod/NAME or redis/NAME, or redis://host:port or rediss://host:port for a
cluster that needs no Kubernetes. The password of an address is read from REDISCLI_AUTH.`

var targetKinds = []string{state.KindStatefulSet, state.KindPod, state.KindRedis}

func isAddress(arg, _ string) bool { return strings.ContainsAny(arg, ":@") }

// addLoginFlags is for a subcommand whose target may be an address. It returns what reads that target.
func addLoginFlags(flags *pflag.FlagSet) func(*action.Invocation) (state.Ref, error) {
	var login state.RedisLogin
	flags.StringVar(&login.User, "redis-user", "", "ACL user, for an address")
	flags.StringVar(&login.CACert, "cacert", "", "CA certificate file, for rediss://")
	flags.StringVar(&login.Cert, "cert", "", "client certificate file, for rediss://")
	flags.StringVar(&login.Key, "key", "", "client key file, for rediss://")
	flags.StringVar(&login.ServerName, "sni", "", "the name in the nodes' certificates, for rediss:// (default: the host)")
	return func(in *action.Invocation) (state.Ref, error) {
		switch {
		case in.NoCluster:
			in.Settings.RedisLogin = login
			return parseAddress(in.Args[0], &in.Settings.RedisLogin)
		case login != state.RedisLogin{}:
			return state.Ref{}, errors.New("--redis-user and the TLS flags are for an address; a pod's login comes from its spec, or from the Secret in its annotation ballast.ops/redis-login")
		}
		return in.Target()
	}
}

// parseAddress moves any credentials into login. Its errors never repeat the text, which may hold a password.
func parseAddress(text string, login *state.RedisLogin) (state.Ref, error) {
	address, err := url.Parse(text)
	if err != nil || address.Scheme != "redis" && address.Scheme != "rediss" || !isHost(address.Hostname()) ||
		address.RawQuery != "" || address.Fragment != "" || strings.Trim(address.Path, "/0") != "" {
		return state.Ref{}, errors.New("that is not a Redis address: write redis://host:port, or rediss://host:port for TLS, with the password in REDISCLI_AUTH")
	}
	port, err := strconv.Atoi(cmp.Or(address.Port(), "6379"))
	if err != nil || port < 1 || port > math.MaxUint16 {
		return state.Ref{}, errors.New("the port of that Redis address is not between 1 and 65535")
	}
	if address.Scheme == "redis" && login.CACert+login.Cert+login.Key+login.ServerName != "" {
		return state.Ref{}, errors.New("the TLS flags need an address that starts with rediss://")
	}
	login.User = cmp.Or(login.User, address.User.Username())
	login.Password, _ = address.User.Password()
	// A journal keeps the paths, and may be resumed from another folder.
	for _, path := range []*string{&login.CACert, &login.Cert, &login.Key} {
		if absolute, err := filepath.Abs(*path); *path != "" && err == nil {
			*path = absolute
		}
	}
	return state.Ref{Kind: state.KindAddress, Name: address.Scheme + "://" + net.JoinHostPort(address.Hostname(), strconv.Itoa(port))}, nil
}

// isHost is false for what would not read the same once it is stored in an address.
func isHost(text string) bool {
	return net.ParseIP(text) != nil || text != "" && !strings.ContainsAny(text, ":%[]")
}
