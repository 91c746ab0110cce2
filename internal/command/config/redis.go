package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// OpenRedis returns a client for the URL of one server, a Cluster or a Sentinel
// group. It reads the URL's TLS files, and waits for no server. Its errors hold
// no password.
func OpenRedis(rawURL string) (redis.UniversalClient, error) {
	newClient, err := parseRedis(rawURL)
	if err != nil {
		return nil, fmt.Errorf("invalid Redis URL: %w", err)
	}
	return newClient(), nil
}

// clientFactory makes the client for a URL that has been checked.
type clientFactory func() redis.UniversalClient

// redisURL is a parsed URL. Our own parameters are removed from it as they are
// read, because go-redis refuses parameters that it does not know.
type redisURL struct {
	url.URL
	params url.Values
	// hasPassword is true if a parameter is a password. Errors must then quote no parameter.
	hasPassword bool
}

func parseRedis(raw string) (clientFactory, error) {
	u, err := splitRedisURL(strings.TrimSpace(raw))
	if err != nil {
		return nil, err
	}
	if u.params.Has("replica_only") {
		return nil, errors.New("replica_only would send writes to a replica; use read_only to read from replicas")
	}
	u.params.Set("context_timeout_enabled", "true")
	var topology string
	u.Scheme, topology, _ = strings.Cut(u.Scheme, "+")
	configureTLS, err := u.popTLS()
	if err != nil {
		return nil, err
	}
	switch topology {
	case "cluster":
		return u.cluster(configureTLS)
	case "sentinel":
		return u.sentinel(configureTLS)
	default:
		return u.single(configureTLS)
	}
}

// splitRedisURL parses a URL. Its errors quote none of it, since any piece of a malformed URL may belong to its password.
func splitRedisURL(raw string) (*redisURL, error) {
	malformed := errors.New("the URL is malformed; check its port, and percent-encode a password's special characters (@ is %40, / is %2F, # is %23)")
	if !regexp.MustCompile(`^(?i:rediss?(\+cluster|\+sentinel)?|unix)://`).MatchString(raw) {
		return nil, errors.New("the URL must start with redis://, rediss://, unix://, redis[s]+cluster:// or redis[s]+sentinel://")
	}
	// A / ? or # in a password ends the host early, and may still parse.
	if regexp.MustCompile(`(?s)://.*[/?].*@|#`).MatchString(raw) {
		return nil, malformed
	}
	u, err := url.Parse(raw)
	if err != nil {
		return nil, malformed
	}
	params, err := url.ParseQuery(u.RawQuery)
	switch {
	case err != nil:
		return nil, malformed
	case u.Scheme != "unix" && u.Hostname() == "":
		return nil, errors.New("the URL has no host")
	case strings.Contains(u.Host, ","):
		return nil, errors.New("give one host, and each further one as a parameter: ?addr=host:port&addr=host:port")
	}
	return &redisURL{URL: *u, params: params, hasPassword: strings.Contains(u.RawQuery, "password=")}, nil
}

func (u *redisURL) single(configureTLS func(*tls.Config)) (clientFactory, error) {
	for _, name := range []string{"read_only", "route_randomly", "route_by_latency", "addr", "master_name"} {
		if u.params.Has(name) {
			return nil, fmt.Errorf("%s needs a redis+cluster:// or redis+sentinel:// URL", name)
		}
	}
	options, err := parseWith(u, redis.ParseURL)
	if err != nil {
		return nil, err
	}
	configureTLS(options.TLSConfig)
	return func() redis.UniversalClient { return redis.NewClient(options) }, nil
}

func (u *redisURL) cluster(configureTLS func(*tls.Config)) (clientFactory, error) {
	if db := strings.Trim(u.Path, "/"); db != "" && db != "0" {
		return nil, errors.New("a Cluster has only database 0; remove the path")
	}
	options, err := parseWith(u, redis.ParseClusterURL)
	if err != nil {
		return nil, err
	}
	configureTLS(options.TLSConfig)
	return func() redis.UniversalClient { return redis.NewClusterClient(options) }, nil
}

func (u *redisURL) sentinel(configureTLS func(*tls.Config)) (clientFactory, error) {
	username, password := u.popParam("sentinel_username"), u.popParam("sentinel_password")
	readOnly, err := u.popBool("read_only")
	if err != nil {
		return nil, err
	}
	if u.Port() == "" {
		u.Host = strings.TrimSuffix(u.Host, ":") + ":26379"
	}
	options, err := parseWith(u, redis.ParseFailoverURL)
	if err != nil {
		return nil, err
	}
	if options.MasterName == "" {
		return nil, errors.New("a Sentinel URL needs ?master_name=NAME")
	}
	configureTLS(options.TLSConfig)
	// go-redis treats the URL's user and password as Sentinel's. Here they are the data servers'.
	options.Username, options.SentinelUsername = cmp.Or(options.SentinelUsername, options.Username), username
	options.Password, options.SentinelPassword = cmp.Or(options.SentinelPassword, options.Password), password
	options.RouteRandomly = options.RouteRandomly || (readOnly && !options.RouteByLatency)
	if options.RouteRandomly || options.RouteByLatency {
		return func() redis.UniversalClient { return redis.NewFailoverClusterClient(options) }, nil
	}
	return func() redis.UniversalClient { return redis.NewFailoverClient(options) }, nil
}

// parseWith hands what is left of the URL to one of go-redis's parsers.
func parseWith[Options any](u *redisURL, parse func(string) (*Options, error)) (*Options, error) {
	u.RawQuery = u.params.Encode()
	options, err := parse(u.String())
	switch {
	case err == nil:
		return options, nil
	case u.hasPassword:
		// After an unescaped &, the rest of a password would be named as a parameter.
		return nil, errors.New("the database number or a parameter is wrong or unknown; check them, and write & in a password as %26")
	default:
		return nil, errors.New(strings.TrimPrefix(err.Error(), "redis: "))
	}
}

func (u *redisURL) popParam(name string) string {
	defer u.params.Del(name)
	return u.params.Get(name)
}

func (u *redisURL) popBool(name string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(u.popParam(name), "false"))
	if err != nil {
		return false, fmt.Errorf("%s is not true or false", name)
	}
	return on, nil
}

// popTLS returns a function that adds the URL's TLS parameters to go-redis's configuration.
func (u *redisURL) popTLS() (func(*tls.Config), error) {
	caFile, certFile, keyFile := u.popParam("tls_ca_file"), u.popParam("tls_cert_file"), u.popParam("tls_key_file")
	perNode, err := u.popBool("tls_verify_node_host")
	switch {
	case err != nil:
		return nil, err
	case (certFile == "") != (keyFile == ""):
		return nil, errors.New("tls_cert_file and tls_key_file go together")
	case u.Scheme != "rediss" && (caFile != "" || certFile != "" || perNode):
		return nil, errors.New("the tls_ parameters need a URL that starts with rediss")
	case u.Scheme != "rediss":
		return func(*tls.Config) {}, nil
	}
	var roots *x509.CertPool
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("tls_ca_file: %w", err)
		}
		if roots = x509.NewCertPool(); !roots.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("tls_ca_file: %s holds no PEM certificate", caFile)
		}
	}
	var certificates []tls.Certificate
	if certFile != "" {
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("tls_cert_file and tls_key_file: %w", err)
		}
		certificates = append(certificates, pair)
	}
	return func(config *tls.Config) {
		config.RootCAs, config.Certificates = roots, certificates
		if perNode {
			config.ServerName = ""
		}
	}, nil
}
