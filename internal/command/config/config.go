// Package config reads the refresher's YAML file, and opens the Redis URLs in it.
package config

import (
	"cmp"
	"errors"
	"net"
	"strconv"
	"strings"

	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const defaultListen = "127.0.0.1:9464"

// File is a checked configuration file, with its variables expanded.
type File struct {
	// Redis and Queue are URLs for OpenRedis, and may hold passwords. Queue is
	// empty if the jobs share Redis.
	Redis, Queue string
	Prefix       string
	// Deployment names the change feed. The default is Prefix.
	Deployment string
	// Listen is the address for health checks and metrics, or empty for none.
	Listen string
	// Guard has a zero for each limit that the file leaves out.
	Guard dataset.Guard
	// Datasets are in the file's order.
	Datasets []Dataset

	gateway     *gatewaySettings // nil if the file has none
	postgres    string
	postgresErr error
}

// PostgresURL returns the postgres setting, or why there is none. Load does
// not report that, so commands that only use Redis need no database credentials.
func (f *File) PostgresURL() (string, error) { return f.postgres, f.postgresErr }

// Load reads and checks a file of up to 1 MB. A fault in it is reported as
// "FILE:LINE: cause". It connects to nothing.
func Load(path string) (*File, error) {
	root, err := readDocument(path)
	if err != nil {
		return nil, err
	}
	f := &File{Listen: defaultListen}
	if err := root.decodeSettings(f.decoders()); err != nil {
		return nil, err
	}
	if f.Redis == "" {
		return nil, root.lookup("redis").errorf("needs a URL, as in redis: redis://localhost:6379")
	}
	if f.postgres == "" && f.postgresErr == nil {
		f.postgresErr = root.noPostgres()
		if _, written := root.doc.decoded["postgres"]; !written && len(f.Datasets) > 0 && f.gateway == nil {
			return nil, f.postgresErr
		}
	}
	for i, d := range f.Datasets {
		// The gateway serves whatever is stored. A Go loader could store other field names, or
		// fields that the query leaves out. This version makes every such loader outdated, so
		// it stores nothing.
		if d.Public || f.gateway != nil {
			f.Datasets[i].Settings.Version = "served over HTTP"
		}
	}
	f.Deployment = cmp.Or(f.Deployment, f.Prefix)
	return f, nil
}

// LoadQueries is like Load, but reads only the datasets and the postgres setting.
// The variables of the other settings, such as Redis's URL, need not be set.
func LoadQueries(path string) (*File, error) {
	root, err := readDocument(path)
	if err != nil {
		return nil, err
	}
	f := new(File)
	known := f.decoders()
	for name := range known {
		if name != "postgres" && name != "datasets" {
			known[name] = func(node) error { return nil }
		}
	}
	if err := root.decodeSettings(known); err != nil {
		return nil, err
	}
	if f.postgres == "" && f.postgresErr == nil {
		f.postgresErr = root.noPostgres()
	}
	return f, nil
}

func (f *File) decoders() decoders {
	return decoders{
		"redis":      into(&f.Redis, node.redisURL),
		"queue":      into(&f.Queue, node.redisURL),
		"postgres":   f.decodePostgres,
		"prefix":     into(&f.Prefix, node.namespace),
		"deployment": into(&f.Deployment, node.namespace),
		"listen":     into(&f.Listen, node.address),
		"gateway":    into(&f.gateway, node.gateway),
		"datasets":   into(&f.Datasets, node.datasets),
		"guard":      into(&f.Guard, node.guard),
	}
}

func (n node) noPostgres() error {
	return n.lookup("postgres").errorf("needs a URL, as in postgres: ${DATABASE_URL}")
}

func (f *File) decodePostgres(n node) error {
	f.postgres, f.postgresErr = n.expandEnv()
	if errors.Is(f.postgresErr, errUnset) {
		return nil
	}
	return f.postgresErr
}

func (n node) guard() (dataset.Guard, error) {
	var g dataset.Guard
	err := n.decodeSettings(decoders{
		"max_concurrent": into(&g.MaxConcurrent, node.positiveInt),
		"max_rate":       into(&g.MaxRate, node.positiveInt),
		"max_eager":      into(&g.MaxEager, node.fraction),
	})
	if err != nil {
		return g, err
	}
	// The other limits are positive, and need be no more than that.
	_, err = spec.CheckGuard(g)
	if invalid, ok := errors.AsType[*setting.Error](err); ok {
		return g, n.lookup("max_eager").errorf("%s", invalid.Problem)
	}
	return g, err
}

func (n node) redisURL() (string, error) {
	url, err := n.expandEnv()
	if err != nil || url == "" {
		return "", err
	}
	if _, err := parseRedis(url); err != nil {
		return "", n.errorf("%w", err)
	}
	return url, nil
}

func (n node) namespace() (string, error) {
	name, err := n.expandEnv()
	if err != nil {
		return "", err
	}
	if invalid, ok := errors.AsType[*setting.Error](setting.CheckPrefix(name)); ok {
		return "", n.errorf("%s", invalid.Problem)
	}
	return name, nil
}

func (n node) address() (string, error) {
	address, err := n.expandEnv()
	if err != nil || strings.EqualFold(address, "off") {
		return "", err
	}
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", n.errorf("write a host and a port, such as %s, or off", defaultListen)
	}
	return address, nil
}
